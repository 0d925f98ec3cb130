// Package cp is "ferry cp": it copies between any two trees, and behaves as cp does.
//
// One goroutine lists the sources and cuts them into batches, each batch moves with a single
// copy on a goroutine of its own, and directories get their modes and times last.
package cp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry/internal/cp/location"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
)

// lookahead is how many batches may be listed and unfinished, so that the total is known early.
const lookahead = 256

// A Copier makes one copy.
type Copier struct {
	Finder    *location.Finder
	Recursive bool
	Links     LinkPolicy
	// Checksum skips a file only if it has the same content, whatever its time.
	Checksum bool
	// DryRun, unless it is nil, is called for each file that would be copied, and nothing is written.
	DryRun func(src, dst location.Location)
	// Report is called for each entry that cannot be copied. The others still are.
	Report func(error)
	// Warn is called for retries, and for the first entry that lacks its mode or time. These three are called one at a time.
	Warn func(error)
	// FirstPause is the wait before the first retry in a row, and is doubled for each further one.
	FirstPause time.Duration
	Totals

	dst      destination
	siblings map[string]bool // the sources that keep their names, by their identities
	advanced atomic.Bool     // this attempt has done something that the next need not
	streak   tree.Streak

	mu          sync.Mutex
	directories map[string]tree.Entry // those that still need their attributes, by their paths at the destination
	broken      map[string]bool       // directories that could not be made
	vias        []string
	warned      bool
	reported    map[string]bool // so that a retry does not repeat itself
	postponed   []error         // failures that a retry may fix
}

// Totals counts what has been done so far. Files include links.
type Totals struct {
	Copied, Skipped, Failed atomic.Int64 // files, and failed directories
	Listed, Moved, Omitted  atomic.Int64 // bytes, where those that need no moving or have failed are omitted
	Resumed                 atomic.Int64 // bytes that interrupted copies had left
	Unfinished              atomic.Bool  // a file that can be resumed has been interrupted
}

// Copy copies the sources to dst. It returns an error only if it has had to stop.
func (c *Copier) Copy(ctx context.Context, sources []location.Location, dst location.Location) (err error) {
	c.dst, err = c.findDestination(ctx, dst, sources)
	if err != nil {
		return fmt.Errorf("cannot write to %q: %w", dst, err)
	}
	c.siblings, c.reported = siblingsOf(sources), make(map[string]bool)
	return c.attemptWithRetries(ctx, sources)
}

func (c *Copier) attempt(ctx context.Context, sources []location.Location) error {
	c.directories, c.broken = make(map[string]tree.Entry), make(map[string]bool)
	group, copying := errgroup.WithContext(ctx)
	queue := newBatchQueue()
	group.Go(func() error {
		defer close(queue.batches)
		for _, source := range sources {
			if err := c.list(copying, queue, source); err != nil {
				return err
			}
		}
		return queue.flush(copying)
	})
	group.Go(func() error {
		window := newWindow()
		for items := range queue.batches {
			batch := loadOf(items)
			if err := window.enter(copying, routeOf(items[0].source.Tree, c.dst.Tree), batch); err != nil {
				return err
			}
			group.Go(func() error {
				err := c.copy(copying, items)
				if err == nil {
					window.leave(batch)
					queue.finished <- struct{}{}
				}
				return err
			})
		}
		return nil
	})
	if err := group.Wait(); err != nil || c.DryRun != nil {
		return err
	}
	return c.setDirAttributes(ctx)
}

// setDirAttributes goes from the bottom up, since a directory's mode may shut us out of it.
func (c *Copier) setDirAttributes(ctx context.Context) error {
	directories := slices.SortedFunc(maps.Values(c.directories), func(a, b tree.Entry) int { return len(b.Path) - len(a.Path) })
	for batch := range slices.Chunk(directories, tree.MaxBatch) {
		if c.Failed.Load() == 0 && !c.dst.location.IsBucket() {
			batch[len(batch)-1].Origin = "" // only the top can have one, and it comes last
		}
		if err := errors.Join(ctx.Err(), c.dst.Tree.SetDirAttributes(ctx, c.dst.dir, batch)); err != nil {
			return fmt.Errorf("cannot write to %q: %w", c.dst.location, err)
		}
		for _, e := range batch {
			c.warn(e)
			if e.Err != nil {
				c.fail(fmt.Errorf("cannot set the mode and time of %q: %w", c.dst.locationOf(e.Path), e.Err))
			}
		}
	}
	return nil
}

func (c *Copier) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Failed.Add(1)
	if isTransient(err) {
		c.postponed = append(c.postponed, err)
	} else if !c.reported[err.Error()] {
		c.reported[err.Error()] = true
		c.Report(err)
	}
}

// warn warns only once, since a file system that refuses one entry's mode or time refuses them all.
func (c *Copier) warn(e tree.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.Warning != nil && !c.warned {
		c.warned = true
		c.Warn(fmt.Errorf("%q is in place, but %w; any others like it are not listed", c.dst.locationOf(e.Path), e.Warning))
	}
}

// failToWrite does not report the contents of a directory that it has already reported.
func (c *Copier) failToWrite(e tree.Entry) {
	c.mu.Lock()
	known := c.broken[path.Dir(e.Path)]
	if e.Mode.IsDir() {
		c.broken[e.Path] = true
	}
	c.mu.Unlock()
	if !known {
		c.fail(fmt.Errorf("cannot write %q: %w", c.dst.locationOf(e.Path), e.Err))
	}
}

// Via names the paths that the bytes have taken. It leaves out local files, unless they are the only one.
func (c *Copier) Via() []string {
	vias := slices.DeleteFunc(slices.Clone(c.vias), func(via string) bool { return via == "file" })
	if len(vias) == 0 {
		return c.vias
	}
	return vias
}

func (c *Copier) recordVia(trees ...tree.Tree) {
	for _, t := range trees {
		if !slices.Contains(c.vias, t.Via()) {
			c.vias = append(c.vias, t.Via())
		}
	}
}
