// Package staging moves bytes between lists and private buffers. It is how a region that the CPU
// cannot address meets a transport or another region, so that neither knows about the other.
//
// Load and Save call the user's stores and may block, so they never run on a lane's driver.
package staging

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/list"
	"github.com/ferry-xfer/ferry/internal/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A Buffer holds one chunk on its way to or from a store.
type Buffer [wire.MaxBody]byte

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// Get returns a buffer. Callers bound how many they hold by bounding their chunks in flight.
func Get() *Buffer { return buffers.Get().(*Buffer) }

// Put gives a buffer back.
func Put(b *Buffer) { buffers.Put(b) }

// Load fills buf from local extents. The caller holds their guards.
func Load(buf []byte, from []list.Extent) error {
	for _, e := range from {
		part := buf[:e.Len]
		buf = buf[e.Len:]
		if e.Region.Kind == region.Host {
			copy(part, e.Region.Memory[e.Off:])
			continue
		}
		switch n, err := persist(e.Region.Store.ReadAt, part, e.Off); {
		case err != nil && !errors.Is(err, io.EOF):
			return fmt.Errorf("reading %d bytes at offset %d of the store, %d done: %w", e.Len, e.Off, n, err)
		case n < len(part):
			return errs.New(errs.ErrRange, "the store holds only %d of the %d bytes at offset %d", n, e.Len, e.Off)
		}
	}
	return nil
}

// Save writes buf to local extents, whose regions are writable. The caller holds their guards.
func Save(to []list.Extent, buf []byte) error {
	for _, e := range to {
		part := buf[:e.Len]
		buf = buf[e.Len:]
		if e.Region.Kind == region.Host {
			copy(e.Region.Memory[e.Off:], part)
			continue
		}
		n, err := persist(e.Region.Store.(io.WriterAt).WriteAt, part, e.Off)
		if err == nil && n < len(part) {
			err = io.ErrShortWrite
		}
		if err != nil {
			return fmt.Errorf("writing %d bytes at offset %d of the store, %d done: %w", e.Len, e.Off, n, err)
		}
	}
	return nil
}

// persist calls a store again for as long as it moves part of what is left and reports no error.
func persist(move func([]byte, int64) (int, error), part []byte, off int64) (done int, err error) {
	for done < len(part) {
		n, err := move(part[done:], off+int64(done))
		if n < 0 || n > len(part)-done {
			return done, errors.Join(err, fmt.Errorf("the store returned a count of %d for %d bytes", n, len(part)-done))
		}
		if done += n; err != nil || n == 0 {
			return done, err
		}
	}
	return done, nil
}
