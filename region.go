package ferry

import (
	"io"

	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/mem/list"
)

// A Region is bytes with a size: host memory, a store, or a peer's share. It may be empty.
type Region struct {
	impl *engine.Region
}

// A Store holds bytes that are not host memory. It may also be an [io.WriterAt]. Packages store/file,
// store/s3 and store/cuda have Ferry's own, which are faster than a wrapper of them can be.
//
// Size is read once, by [Agent.Attach], and is the extent that may be addressed. The store may hold
// less: a write extends it, and a read past its end is [ErrRange]. Your own sees only staging buffers,
// concurrently and in any order. It never runs on a goroutine that polls a transport, so it may block
// without holding up copies of memory. If it moves only some of the bytes and reports no error, it is called
// again for the rest. If it has no WriteAt, a copy to it is [ErrDenied].
//
// A Provider of package store is instead called as Ferry's own are, as a batcher or an object store. Package
// store/storetest tests one.
type Store interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// Alloc returns a region of zeroed memory off the Go heap, on huge pages where the system offers them.
// [Region.Close] frees it, and any use of its Bytes after that is a fault.
//
// On Linux, a region of 1 MiB or more can be shared as Mappable: see [ShareOptions]. It takes a file descriptor for that.
func (a *Agent) Alloc(size int64) (*Region, error) {
	impl, err := a.impl.Alloc(size)
	if err != nil {
		return nil, failed(err, "allocate %d bytes", size)
	}
	return &Region{impl}, nil
}

// Register returns a region of the caller's memory, which it keeps alive until [Region.Close].
// Registrations may overlap.
//
// Memory that is mapped read-only can only be a source, and from 1 MiB on it cannot be shared for writing. If memory
// faults under a copy, as when its file is truncated, that copy fails on both sides and others go on. On this side
// the error is [syscall.EFAULT].
//
// An agent with an RDMA transport registers the memory with its NICs, here and in Alloc. Passing the locked-memory limit is [ErrLimit].
func (a *Agent) Register(buf []byte) (*Region, error) {
	impl, err := a.impl.Register(buf)
	if err != nil {
		return nil, failed(err, "register %d bytes", len(buf))
	}
	return &Region{impl}, nil
}

// Attach returns a region of a store's bytes. [Region.Close] closes the store. If Attach fails, the
// caller still owns it.
func (a *Agent) Attach(s Store) (*Region, error) {
	impl, err := a.impl.Attach(s)
	if err != nil {
		return nil, failed(err, "attach a %T", s)
	}
	return &Region{impl}, nil
}

// Expose lets peers' RDMA NICs read the region. Shares that lie wholly in exposed regions then need no registration,
// and are zero-copy however scattered they are. That suits a pool of blocks with a share for each request.
//
// The destination of a copy reads the bytes, so it is the source that must be exposed: the region of a share that is
// read, or the local region of a write. Call Expose before sharing the region or preparing copies.
//
// Copies keep every guarantee. But a peer gets a read-only key to the whole region with any readable share of it, or
// with such a write from it, and the key works until the region closes. So a peer that bypasses Ferry can read all of the
// region until then. No peer gets a key for writing.
//
// Expose does nothing if the agent has no NICs that can serve the region. It registers the memory once more, and
// passing the locked-memory limit is [ErrLimit]. A peer's region is [ErrRange].
func (r *Region) Expose() error {
	if err := r.impl.Expose(); err != nil {
		return failed(err, "expose a region")
	}
	return nil
}

// Size returns the region's size in bytes.
func (r *Region) Size() int64 { return r.impl.Size }

// Bytes returns the region's memory. It is nil unless the region is local host memory, and open.
func (r *Region) Bytes() []byte { return r.impl.Bytes() }

// WithBytes calls use with [Region.Bytes], and keeps the region from closing meanwhile, so use must be brief. A closed region
// is [ErrClosed], and one that is not local host memory is [ErrRange]. If the memory faults, the error is [syscall.EFAULT].
func (r *Region) WithBytes(use func([]byte)) error {
	if err := r.impl.WithBytes(use); err != nil {
		return failed(err, "use a region's bytes")
	}
	return nil
}

// Close closes the shares that touch the region, waits for the chunks that are being copied to or from
// it at that moment, and then releases its memory or store. Copies that still need it fail with
// [ErrClosed], and their requests to an object store are cancelled. Closing a peer's region closes only this handle.
func (r *Region) Close() error {
	if err := r.impl.Close(); err != nil {
		return failed(err, "close a region")
	}
	return nil
}

// All returns the whole region, as one piece.
func (r *Region) All() List { return r.Range(0, r.Size()) }

// Range returns one piece, of n bytes at offset off.
func (r *Region) Range(off, n int64) List { return listOf(list.Range(r.impl.Region, off, n)) }

// Blocks cuts the whole region into pieces of the given size. It keeps a short last piece.
func (r *Region) Blocks(size int64) List { return listOf(list.Blocks(r.impl.Region, size)) }

// Strided returns count pieces of the given size, where piece i starts at off + i*stride. The pieces
// may overlap, but the stride must not be negative.
func (r *Region) Strided(off, size, stride int64, count int) List {
	return listOf(list.Strided(r.impl.Region, off, size, stride, count))
}
