// Package copier is "ferry cp": it copies between any two trees, with the habits of cp.
//
// One goroutine lists the sources and cuts them into batches, a few others move each batch with a single
// copy, and directories get their modes and times last.
package copier

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry/internal/place"
	"github.com/ferry-xfer/ferry/internal/tree"
)

const (
	// workers is how many batches are under way, so that round trips overlap with copies.
	workers = 4
	// lookahead is how many batches may be listed and waiting, so that the total is known early.
	lookahead = 256
)

// A Copier makes one copy.
type Copier struct {
	Finder    *place.Finder
	Recursive bool
	// Report hears, one at a time, of each entry that cannot be copied. The others still are.
	Report func(error)
	Tally

	dst destination

	mu          sync.Mutex
	directories map[string]tree.Entry // those to be settled, by their paths at the destination
	broken      map[string]bool       // directories that could not be made
	vias        []string
}

// A Tally counts what has been done so far. Files include links.
type Tally struct {
	Copied, Skipped, Failed atomic.Int64 // files, and among the failed directories too
	Listed, Moved, Passed   atomic.Int64 // bytes, where those of skipped and failed files are passed
}

// Copy copies the sources to dst. It returns an error only if it has had to stop.
func (c *Copier) Copy(ctx context.Context, sources []place.Place, dst place.Place) (err error) {
	if c.dst, err = c.findDestination(ctx, dst, sources); err != nil {
		return fmt.Errorf("cannot write to %q: %w", dst, err)
	}
	c.directories, c.broken = make(map[string]tree.Entry), make(map[string]bool)

	group, copying := errgroup.WithContext(ctx)
	feed := newFeed()
	group.Go(func() error {
		defer close(feed.batches)
		for _, source := range sources {
			if err := c.list(copying, feed, source); err != nil {
				return err
			}
		}
		return feed.flush(copying)
	})
	for range workers {
		group.Go(func() error { return feed.consume(copying, c.copy) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return c.settle(ctx)
}

// settle goes from the bottom up, since a directory's mode may shut us out of it.
func (c *Copier) settle(ctx context.Context) error {
	directories := slices.SortedFunc(maps.Values(c.directories), func(a, b tree.Entry) int { return len(b.Path) - len(a.Path) })
	for batch := range slices.Chunk(directories, tree.MaxBatch) {
		if c.Failed.Load() == 0 {
			batch[len(batch)-1].Origin = "" // only the top can have one, and it comes last
		}
		if err := errors.Join(ctx.Err(), c.dst.Tree.Settle(ctx, c.dst.dir, batch)); err != nil {
			return fmt.Errorf("cannot write to %q: %w", c.dst.place, err)
		}
		for _, e := range batch {
			if e.Err != nil {
				c.fail(fmt.Errorf("cannot set the mode and time of %q: %w", c.dst.placeOf(e.Path), e.Err))
			}
		}
	}
	return nil
}

func (c *Copier) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Failed.Add(1)
	c.Report(err)
}

// failToWrite says nothing of what lies in a directory that it has already reported.
func (c *Copier) failToWrite(e tree.Entry) {
	c.mu.Lock()
	known := c.broken[path.Dir(e.Path)]
	if e.Mode.IsDir() {
		c.broken[e.Path] = true
	}
	c.mu.Unlock()
	if !known {
		c.fail(fmt.Errorf("cannot write %q: %w", c.dst.placeOf(e.Path), e.Err))
	}
}

// Via names what has carried the bytes. Local files go without saying, unless that is all.
func (c *Copier) Via() []string {
	vias := slices.DeleteFunc(slices.Clone(c.vias), func(via string) bool { return via == "file" })
	if len(vias) == 0 {
		return c.vias
	}
	return vias
}

func (c *Copier) noteVia(trees ...tree.Tree) {
	for _, t := range trees {
		if !slices.Contains(c.vias, t.Via()) {
			c.vias = append(c.vias, t.Via())
		}
	}
}
