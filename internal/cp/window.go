package cp

import (
	"context"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

const (
	// A batch takes three round trips. A window that has room for twice what finishes in that time doubles for as long as
	// it is the limit.
	windowTrips = 2 * 3
	// maxRelayed bounds the batches that have relay buffers.
	maxRelayed = 16
	// windowBytes is what a full window of small files holds. Without it, batches that were only skipped would make room for
	// as many large files, each with a temporary copy on the disk.
	windowBytes = tree.MaxBatches * batchBytes
)

// A route is what lies between a source and the destination.
type route struct {
	roundTrip time.Duration
	maxOpen   int // files, on either side
	relayed   bool
}

func routeOf(src, dst tree.Tree) route {
	r, servers := route{maxOpen: tree.MaxOpen}, 0
	for _, t := range []tree.Tree{src, dst} {
		if server, ok := t.(tree.Served); ok {
			r.roundTrip, r.maxOpen, servers = r.roundTrip+server.RoundTrip(), min(r.maxOpen, server.MaxOpen()), servers+1
		}
	}
	r.relayed = servers == 2
	return r
}

// A load is what some batches hold.
type load struct {
	files int
	bytes int64
}

func loadOf(items []item) load {
	l := load{files: len(items)}
	for _, it := range items {
		l.bytes += it.Size
	}
	return l
}

// A window decides how many batches are under way. To [tree.MinBatches] it adds those that have finished in the last few
// round trips. So it follows the rate, and an interruption wastes only those round trips more than it would on a short link.
//
// Only one goroutine enters it.
type window struct {
	leaving  chan load // of each batch that has finished
	batches  int
	held     load
	finished []time.Duration // when, oldest first
}

func newWindow() *window { return &window{leaving: make(chan load, tree.MaxBatches)} }

// enter waits until there is room for a batch.
func (w *window) enter(ctx context.Context, r route, batch load) error {
	for len(w.leaving) > 0 || !w.tryAdd(r, batch, clock.Now()) {
		select {
		case left := <-w.leaving:
			w.remove(left, clock.Now())
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return ctx.Err()
}

func (w *window) leave(batch load) { w.leaving <- batch }

func (w *window) remove(batch load, now time.Duration) {
	w.batches, w.finished = w.batches-1, append(w.finished, now)
	w.held = load{w.held.files - batch.files, w.held.bytes - batch.bytes}
}

func (w *window) tryAdd(r route, batch load, now time.Duration) bool {
	recent, _ := slices.BinarySearch(w.finished, now-windowTrips*r.roundTrip)
	w.finished = w.finished[recent:]
	size := min(tree.MinBatches+len(w.finished), tree.BatchesFor(r.maxOpen))
	if r.relayed {
		size = min(size, maxRelayed)
	}
	held := load{w.held.files + batch.files, w.held.bytes + batch.bytes}
	if w.batches >= tree.MinBatches && (w.batches >= size || held.files > r.maxOpen || held.bytes > windowBytes) {
		return false
	}
	w.batches, w.held = w.batches+1, held
	return true
}
