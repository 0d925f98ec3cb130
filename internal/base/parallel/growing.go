package parallel

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// grown counts what all calls of Growing have added to their concurrency. It stays near the number of cores, or below.
var grown atomic.Int32

// Growing is Each for work that copies the given number of bytes on its own thread. Its concurrency starts at least,
// and grows towards the number of cores for as long as that raises the rate.
func Growing[T any](ctx context.Context, least int, items iter.Seq[T], size func(T) int64, work func(context.Context, T) error) error {
	most := cores()
	if most <= least {
		return Each(ctx, least, items, work)
	}
	g := newGrowth(least, most)
	defer g.end()
	return each(ctx, g, items, func(ctx context.Context, item T) error {
		began := clock.Now()
		err := work(ctx, item)
		g.record(began, clock.Now(), size(item))
		return err
	})
}

// A growth is the slots of one call of Growing.
type growth struct {
	most int

	mu      sync.Mutex
	freed   sync.Cond
	search  search
	ended   bool // the search has
	running int
	// The sample is the items that have begun since the concurrency last changed, and have ended.
	since, busy time.Duration
	items       int
	bytes       int64
}

func newGrowth(least, most int) *growth {
	g := &growth{most: most, search: newSearch(least)}
	g.freed.L = &g.mu
	return g
}

func (g *growth) acquire() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.running >= g.search.threads() {
		g.freed.Wait()
	}
	g.running++
}

func (g *growth) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	g.freed.Signal()
}

// record takes the rate from the time that items take, which needs only one item for each thread.
func (g *growth) record(began, ended time.Duration, bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended || began < g.since {
		return
	}
	g.items, g.bytes, g.busy = g.items+1, g.bytes+bytes, g.busy+ended-began
	threads := g.search.threads()
	if g.items < threads {
		return
	}
	others := int(grown.Load()) - (threads - g.search.least)
	g.ended = !g.search.record(float64(threads)*float64(g.bytes)/max(g.busy, 1).Seconds(), g.most-others)
	grown.Add(int32(g.search.threads() - threads))
	g.since, g.busy, g.items, g.bytes = ended, 0, 0, 0
}

// end follows the last call of record.
func (g *growth) end() { grown.Add(int32(g.search.least - g.search.threads())) }
