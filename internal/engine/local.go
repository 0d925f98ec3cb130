package engine

import (
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file copies between memory that this process can address: its own, or what it has mapped of a peer's.

// A copy up to localInline bytes takes less time than handing it to another goroutine.
const localInline = 32 << 10

type localCopier struct {
	to, from, mapped view.View
	copier           memcopy.Copier
}

var localCopiers = sync.Pool{New: func() any { return new(localCopier) }}

func (r *Request) copyLocal() error { return r.copyStretch(0, r.size) }

func (r *Request) copyStretch(start, end int64) error {
	if end-start <= parallel.JobPart {
		return r.copyPart(start, end-start)
	}
	if r.job == nil {
		r.job = parallel.NewJob(r.copyPart)
	}
	return r.job.Run(start, end)
}

func (r *Request) copyPart(start, size int64) error {
	c := localCopiers.Get().(*localCopier)
	defer localCopiers.Put(c)
	for off, end := start, start+size; off < end; {
		n := r.dst.Fit(off, r.src.Fit(off, end-off, wire.MaxExtents), wire.MaxExtents)
		c.to.Cover(r.dst, off, n)
		c.from.Cover(r.src, off, n)
		if err := c.copyChunk(r); err != nil {
			return err
		}
		off += n
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.issued, r.completed = r.issued+size, r.completed+size
	r.failIfCancelled()
	return r.err
}

func (c *localCopier) copyChunk(r *Request) error {
	source, errClosing := &c.from, errRegionClosed
	if r.peer != nil {
		if err := r.pipe.atlas.cover(&c.mapped, c.from.Extents); err != nil {
			return err
		}
		c.to.Guards = append(c.to.Guards, c.from.Guards...)
		source, errClosing = &c.mapped, errMappingClosed
	}
	to, ok := c.to.Acquire()
	if !ok {
		return errRegionClosed
	}
	defer c.to.Release()
	from, ok := source.Acquire()
	if !ok {
		return errClosing
	}
	defer source.Release()
	return c.to.LocateFault(source.LocateFault(c.copier.Copy(to, from, r.mode)))
}
