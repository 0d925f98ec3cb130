package cp

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/store"
)

const (
	// A relay has two buffers, so that one fills while the other empties.
	relayBuffers = 2
	relayBuffer  = 4 << 20

	quickSegment = 2 * time.Second
	maxSegment   = 2 << 30
	// overlapFrom is the round trip from which two segments are under way at once.
	overlapFrom = time.Millisecond

	progressInterval = 100 * time.Millisecond
)

// A piece is some bytes of a file, and where they go.
type piece struct {
	to, from tree.Position
	tree.Range
}

type pieces []piece

// cut removes the first n bytes, or all if there are fewer, and returns them.
func (ps *pieces) cut(n int64) (head pieces) {
	for len(*ps) > 0 && n > 0 {
		first := &(*ps)[0]
		taken := *first
		taken.Size = min(taken.Size, n)
		head, n = append(head, taken), n-taken.Size
		first.Offset, first.Size = taken.End(), first.Size-taken.Size
		if first.Size == 0 {
			*ps = (*ps)[1:]
		}
	}
	return head
}

func (ps pieces) lists() (dst, src ferry.List) {
	var to, from []ferry.List
	for _, p := range ps {
		to = append(to, p.to.Region.Range(p.to.Offset+p.Offset, p.Size))
		from = append(from, p.from.Region.Range(p.from.Offset+p.Offset, p.Size))
	}
	return ferry.Concat(to...), ferry.Concat(from...)
}

// move copies the bytes that the files in to lack from those in from. At most one side of a copy may be a peer's,
// so between two servers they must be relayed.
func (c *Copier) move(ctx context.Context, to, from []tree.Entry, via route) error {
	ctx = store.WithSnapshot(ctx) // so that the segments of an object are checked against its checksum together
	var counted atomic.Int64
	count := func(n int64) {
		counted.Add(n)
		c.Moved.Add(n)
	}
	transfer := func(ctx context.Context, ps pieces) error {
		if via.relayed {
			return c.relay(ctx, ps, count)
		}
		dst, src := ps.lists()
		return c.copyAndCount(ctx, dst, src, count)
	}
	var together pieces
	var err error
	for i, e := range to {
		if !e.HasBytes() || err != nil {
			continue
		}
		var own pieces
		for missing := range e.Missing() {
			own = append(own, piece{e.Bytes, from[i].Bytes, missing})
		}
		if e.Completed != nil {
			// A source with a checksum is best read in order.
			err = c.inSegments(ctx, e, own, via.roundTrip >= overlapFrom && from[i].Verify == nil, transfer)
		} else {
			together = append(together, own...)
		}
	}
	if err == nil && len(together) > 0 {
		err = transfer(ctx, together)
	}
	if err == nil {
		err = c.verify(ctx, to, from)
	}
	if err != nil {
		c.Moved.Add(-counted.Load())
	} else {
		c.Omitted.Add(tree.Size(to) - counted.Load())
	}
	return err
}

// inSegments moves a file that can be resumed. The bytes of one transfer complete in any order, so only the end of a
// segment is a point to resume from. Segments grow while they are quick, since each end leaves the link idle.
//
// With overlap, once the first is safe each is queued behind the one before, so that the link stays busy.
func (c *Copier) inSegments(ctx context.Context, e tree.Entry, rest pieces, overlap bool, transfer func(context.Context, pieces) error) error {
	type segment struct {
		end  int64
		took time.Duration
		done chan error
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()

	var underWay []*segment
	size, quick := int64(tree.ResumeAbove/2), true
	fill := func(depth int) {
		for len(underWay) < depth && len(rest) > 0 {
			if quick {
				size = min(2*size, maxSegment)
			}
			own := rest.cut(size)
			s := &segment{end: own[len(own)-1].End(), done: make(chan error, 1)}
			underWay = append(underWay, s)
			running.Go(func() {
				start := time.Now()
				err := transfer(ctx, own)
				s.took = time.Since(start)
				s.done <- err
			})
		}
	}
	depth := 1
	for fill(depth); len(underWay) > 0; fill(depth) {
		oldest := underWay[0]
		if err := <-oldest.done; err != nil {
			return err
		}
		underWay, quick = underWay[1:], oldest.took < quickSegment
		if depth > 1 { // telling a server takes a round trip too
			fill(depth)
		}
		if err := e.Completed(ctx, oldest.end); err != nil {
			return err
		}
		c.advanced.Store(true)
		if overlap {
			depth = 2
		}
	}
	return nil
}

// copyAndCount is a copy that counts its bytes as they complete.
func (c *Copier) copyAndCount(ctx context.Context, dst, src ferry.List, count func(int64)) error {
	request, err := c.Finder.Agent.Prepare(dst, src)
	if err != nil {
		return err
	}
	defer request.Close()
	hook.Follow[*engine.Request](request).KeepPlace()
	if err := request.Start(ctx, ferry.CopyOptions{}); err != nil {
		return err
	}
	ticks := time.Tick(progressInterval)
	for counted := int64(0); ; {
		select {
		case <-request.Done():
			count(dst.Size() - counted)
			return request.Wait()
		case <-ticks:
			completed := request.Stats().Bytes
			count(completed - counted)
			counted = completed
		}
	}
}

func (c *Copier) relay(ctx context.Context, rest pieces, count func(int64)) error {
	var mu sync.Mutex
	next := func() (dst, src ferry.List) {
		mu.Lock()
		defer mu.Unlock()
		return rest.cut(relayBuffer).lists()
	}
	agent := c.Finder.Agent
	group, ctx := errgroup.WithContext(ctx)
	for range relayBuffers {
		group.Go(func() error {
			dst, src := next()
			if dst.Size() == 0 {
				return cmp.Or(dst.Err(), src.Err())
			}
			buffer, err := agent.Register(make([]byte, dst.Size())) // no later cut is larger
			if err != nil {
				return err
			}
			defer buffer.Close() //nolint:errcheck // only memory
			for ; err == nil && dst.Size() > 0; dst, src = next() {
				part := buffer.Range(0, dst.Size())
				err = agent.Copy(ctx, part, src, ferry.CopyOptions{})
				if err == nil {
					err = c.copyAndCount(ctx, dst, part, count)
				}
			}
			return cmp.Or(err, dst.Err())
		})
	}
	return group.Wait()
}

// verify checks the files that have been written against the checksums of their sources.
func (c *Copier) verify(ctx context.Context, to, from []tree.Entry) error {
	if c.dst.location.IsBucket() { // the objects are in place, and each was read twice with the same result
		return nil
	}
	for i, e := range to {
		if !e.HasBytes() || from[i].Verify == nil {
			continue
		}
		if err := from[i].Verify(ctx, readBack{ctx, c.Finder.Agent, e.Bytes}, from[i].Size); err != nil {
			return err
		}
	}
	return nil
}

// A readBack reads a file that has been written.
type readBack struct {
	ctx   context.Context
	agent *ferry.Agent
	tree.Position
}

func (r readBack) ReadAt(p []byte, off int64) (int, error) {
	buffer, err := r.agent.Register(p)
	if err != nil {
		return 0, err
	}
	defer buffer.Close() //nolint:errcheck // only memory
	if err := r.agent.Copy(r.ctx, buffer.All(), r.Region.Range(r.Offset+off, buffer.Size()), ferry.CopyOptions{}); err != nil {
		return 0, err
	}
	return len(p), nil
}
