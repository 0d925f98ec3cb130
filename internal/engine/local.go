package engine

import (
	"context"
	"sync"

	"github.com/ferry-xfer/ferry/internal/memcopy"
	"github.com/ferry-xfer/ferry/internal/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	localChunk = 256 << 10
	// A copy up to localInline bytes takes less time than handing it to another goroutine.
	localInline = 32 << 10
)

type localCopier struct {
	to, from view.View
	copier   memcopy.Copier
}

var localCopiers = sync.Pool{New: func() any { return new(localCopier) }}

// startOwnWork begins a run that no lane carries. It is called with the run's one hold taken.
func (r *Request) startOwnWork(ctx context.Context, willWait bool) {
	switch {
	case r.pipe != nil:
		r.startPipe(ctx, willWait)
	case willWait || r.size <= localInline:
		r.letGo(r.copyLocal())
	case r.agent.tasks.Acquire():
		if r.localTask == nil {
			r.localTask = func() {
				defer r.agent.tasks.Release()
				r.letGo(r.copyLocal())
			}
		}
		go r.localTask()
	default:
		r.letGo(errAgentClosed)
	}
}

func (r *Request) copyLocal() error {
	c := localCopiers.Get().(*localCopier)
	defer localCopiers.Put(c)
	for off, live := int64(0), true; live && off < r.size; {
		n := r.dst.Reach(off, r.src.Reach(off, localChunk, wire.MaxExtents), wire.MaxExtents)
		c.to.Cover(r.dst, off, n)
		c.from.Cover(r.src, off, n)
		if err := c.copyChunk(r.mode); err != nil {
			return err
		}
		off += n

		r.mu.Lock()
		r.issued, r.landed = off, off
		r.failIfCancelled()
		live = r.err == nil
		r.mu.Unlock()
	}
	return nil
}

func (c *localCopier) copyChunk(mode memcopy.Mode) error {
	from, ok := c.from.Acquire()
	if !ok {
		return errRegionClosed
	}
	defer c.from.Release()
	to, ok := c.to.Acquire()
	if !ok {
		return errRegionClosed
	}
	defer c.to.Release()
	c.copier.Copy(to, from, mode)
	return nil
}
