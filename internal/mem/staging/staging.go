// Package staging moves bytes between lists and memory. It connects a store to a transport or another
// region, so that neither knows about the other.
//
// Load and Save call stores and may block, so they never run on a lane's poller.
package staging

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A Buffer holds one chunk on its way to or from a store.
type Buffer [wire.MaxBody]byte

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// Get returns a buffer. Callers bound how many they hold by bounding their chunks in flight.
func Get() *Buffer {
	if r := reserve.Load(); r != nil {
		select {
		case b := <-r.idle:
			return b
		default:
		}
	}
	return buffers.Get().(*Buffer)
}

// Put returns a buffer to the pool.
func Put(b *Buffer) {
	if r := reserve.Load(); r != nil && r.Holds(b[:]) {
		r.idle <- b
	} else {
		buffers.Put(b)
	}
}

// Load fills memory from local extents. The caller holds their guards. Only objects use ctx.
func Load(ctx context.Context, into [][]byte, from []list.Extent) error {
	if stored, err := copyHost(from, into, false); err != nil || !stored {
		return err
	}
	b := newBatches(max(len(into), len(from)))
	defer b.release()
	var fetches []pairing
	for p := range pair(from, into) {
		switch r := p.region; {
		case r.Kind == region.Host: // already copied
		case r.Batcher != nil:
			b.add(p)
		case r.Object != nil:
			fetches = append(fetches, p)
		default:
			if err := p.read(); err != nil {
				return err
			}
		}
	}
	if err := b.move(false); err != nil || fetches == nil {
		return err
	}
	_, width := fetches[0].region.Object.Parts(0)
	return parallel.Each(ctx, width, slices.Values(fetches), fetch)
}

// Save writes memory to local extents, whose regions are writable and not objects. The caller holds their
// guards.
func Save(to []list.Extent, from [][]byte) error {
	if stored, err := copyHost(to, from, true); err != nil || !stored {
		return err
	}
	b := newBatches(max(len(to), len(from)))
	defer b.release()
	for p := range pair(to, from) {
		switch r := p.region; {
		case r.Kind == region.Host: // already copied
		case r.Batcher != nil:
			b.add(p)
		default:
			if err := p.write(); err != nil {
				return err
			}
		}
	}
	return b.move(true)
}

// copyHost moves the extents that lie in host memory, and reports whether there are others. It is a pass of its own so
// that one Catch serves them all, and no store is called inside that.
func copyHost(extents []list.Extent, memory [][]byte, write bool) (stored bool, err error) {
	err = memcopy.Catch(func() { stored = copyHostUncaught(extents, memory, write) })
	return stored, err
}

// copyHostUncaught is not a closure, because its loop would then allocate.
func copyHostUncaught(extents []list.Extent, memory [][]byte, write bool) (stored bool) {
	for p := range pair(extents, memory) {
		switch {
		case p.region.Kind != region.Host:
			stored = true
		case write:
			copy(p.region.Memory[p.off:], p.memory)
		default:
			copy(p.memory, p.region.Memory[p.off:])
		}
	}
	return stored
}

// A pairing is some memory, and the offset in a region that it is copied to or from.
type pairing struct {
	region *region.Region
	off    int64
	memory []byte
}

// pair cuts extents and memory of the same size wherever either has a break.
func pair(extents []list.Extent, memory [][]byte) iter.Seq[pairing] {
	return func(yield func(pairing) bool) {
		var rest []byte
		for _, e := range extents {
			for e.Len > 0 {
				if len(rest) == 0 {
					rest, memory = memory[0], memory[1:]
				}
				n := min(e.Len, int64(len(rest)))
				if !yield(pairing{e.Region, e.Off, rest[:n]}) {
					return
				}
				rest, e.Off, e.Len = rest[n:], e.Off+n, e.Len-n
			}
		}
	}
}

func fetch(ctx context.Context, p pairing) error {
	stream, err := p.region.Object.Get(ctx, p.off, int64(len(p.memory)))
	if err != nil {
		return err
	}
	return errors.Join(ReadFull(stream, p.memory), stream.Close())
}

// ReadFull fills memory that may fault from an object's stream. After an error the stream can only be closed.
func ReadFull(stream io.Reader, memory []byte) (err error) {
	fault := memcopy.Catch(func() { _, err = io.ReadFull(stream, memory) })
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // a wrapped one is the store's own error
		// Passed on as it is, io.EOF would end an upload of these bytes early and without an error.
		err = errs.New(errs.ErrRange, "the object's stream ended early")
	}
	return cmp.Or(fault, err)
}
