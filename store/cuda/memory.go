// Package cuda makes the memory of NVIDIA GPUs into regions. It loads the driver at run time, so it builds with
// no toolkit and no cgo.
//
//	memory, err := cuda.Wrap(pointer, size) // a tensor's data_ptr(); or cuda.Alloc(0, size)
//	pool, err := agent.Attach(memory)
//	defer pool.Close()
//	err = agent.Copy(ctx, remote.All(), pool.Blocks(4096).Pick(ids), ferry.CopyOptions{After: memory.Stream(stream)})
//
// Ferry works in each device's primary context, which is PyTorch's too, on streams of its own that wait for no
// other. So a copy follows your kernels only if it is given a gate: see [Memory.Stream]. Once it is done, kernels
// that are launched on any stream see its bytes.
//
// Memory that has been in a share with [ferry.ShareOptions.Mappable] may be mapped by other processes even after it is
// closed. See [Memory.Released] for when it may be freed.
//
// This package has run only against a fake of the driver, and never on a GPU.
package cuda

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/store"
)

// Memory is a store for [ferry.Agent.Attach]. Its methods may be called from any goroutine, at the same time, and
// leave the thread's current context as it was.
type Memory struct {
	capabilitiesHook
	b *block
}

var _ ferry.Store = (*Memory)(nil)

type capabilitiesHook = hook.To[*region.Capabilities]

// A block is a range of device memory. It and its device may be used only under its guard.
type block struct {
	device  *device
	start   cu.Address
	size    int64
	owned   bool
	plain   bool // see cu.Allocation
	managed bool // likewise
	// One of these is set if it is another process's.
	mapping     *mapping
	reservation *reservation

	guard     guard.Guard
	lent      region.GPUMemory // to GPUDirect Storage
	fallback  atomic.Pointer[error]
	closeOnce sync.Once

	exporting sync.Mutex
	server    *mapref.Server
	importers importers
	// refs counts the Memory until it is closed, its exposures to NICs, and all its importers as one.
	refs     atomic.Int32
	released chan struct{}
}

var (
	errMemoryClosed = errs.New(errs.ErrClosed, "the GPU memory has been closed")
	errPastEnd      = errs.New(errs.ErrRange, "the write runs past the end of the GPU memory")
)

// Alloc returns zeroed memory on the device with the given ordinal, which Close frees. A device that does not
// exist is [ferry.ErrNotFound], and one that has too little memory left is [ferry.ErrLimit].
func Alloc(device int, size int64) (*Memory, error) {
	b := &block{size: size, plain: true}
	m, err := b.open(device, b.allocate)
	if err != nil {
		return nil, fmt.Errorf("allocate %d bytes on GPU %d: %w", size, device, err)
	}
	return m, nil
}

// Wrap returns a store for device memory that is the caller's, who keeps it allocated until Close has returned,
// or if it is shared as Mappable, until [Memory.Released].
//
// It may lie anywhere in an allocation, on any device. A pointer to anything else, or a size that runs past the
// allocation, is [ferry.ErrRange].
func Wrap(pointer uintptr, size int64) (*Memory, error) {
	m, err := wrap(cu.Address(pointer), size)
	if err != nil {
		return nil, fmt.Errorf("wrap %d bytes of GPU memory at %#x: %w", size, pointer, err)
	}
	return m, nil
}

func wrap(start cu.Address, size int64) (*Memory, error) {
	driver, err := cu.Open()
	if err != nil {
		return nil, err
	}
	switch found, err := driver.Find(start); {
	case err != nil:
		return nil, err
	case found.Type == cu.HostMemory:
		return nil, errs.New(errs.ErrRange, "it is page-locked host memory, which Agent.Register takes")
	case found.Type != cu.DeviceMemory:
		return nil, errs.New(errs.ErrRange, "it is not a device pointer; it may have been freed, or be a host pointer, which Agent.Register takes")
	default:
		b := &block{start: start, size: size, plain: found.Plain, managed: found.Managed}
		return b.open(found.Ordinal, func() error { return b.checkMapped(found) })
	}
}

// open takes the references that a block holds, and then calls setUp.
func (b *block) open(ordinal int, setUp func() error) (_ *Memory, err error) {
	if b.size < 0 {
		return nil, errs.New(errs.ErrRange, "the size is negative")
	}
	b.device, err = openDevice(ordinal)
	if err != nil {
		return nil, err
	}
	reserve.ref(b.device)
	if err := setUp(); err != nil {
		return nil, errors.Join(err, b.release())
	}
	b.refs.Store(1)
	b.released = make(chan struct{})
	b.lent = region.GPUMemory{
		Address: uintptr(b.start), Size: b.size, Ordinal: ordinal, Remappable: !b.plain, Managed: b.managed, Guard: &b.guard,
		Do: func(work func() error) error { return b.device.context.Do(func(cu.Current) error { return work() }) },
	}
	m := &Memory{b: b}
	capabilities := &region.Capabilities{Self: m, Path: "cuda", Batcher: b, MultiStore: true, Device: b, GPU: &b.lent, Exporter: b, Importer: importer(ordinal)}
	if !b.plain {
		capabilities.Remappable = b
	}
	m.capabilitiesHook = hook.New(capabilities)
	return m, nil
}

func (b *block) allocate() error {
	if b.size == 0 {
		return nil
	}
	return b.device.withQueue(func(q *queue) (err error) {
		size := int64(pagesOf(0, b.size).end) // a dma-buf has only whole pages
		b.start, err = q.Alloc(size)
		if err != nil {
			return err
		}
		b.owned, q.busy = true, true
		return q.Zero(q.stream, b.start, size)
	})
}

// checkMapped follows one mapping to the next only within a range of addresses that has been reserved as a whole,
// as PyTorch's expandable segments are.
func (b *block) checkMapped(found cu.Allocation) error {
	return b.device.context.Do(func(c cu.Current) error {
		if err := c.CheckReach(b.start); err != nil {
			return errs.New(errs.ErrRange, "the primary context of GPU %d cannot reach it: %w", b.device.ordinal, err)
		}
		for at := b.start; at < b.start.Plus(b.size); {
			start, size, err := c.Mapping(at)
			if result := cu.ResultOf(err); err != nil && result != cu.NotFound && result != cu.InvalidValue {
				return err
			}
			if err != nil || start.Plus(size) <= at || (at > b.start && !found.Holds(at, 1)) {
				return errs.New(errs.ErrRange, "its allocation ends after %d bytes", at-b.start)
			}
			at = start.Plus(size)
		}
		return nil
	})
}

// Size returns the size in bytes.
func (m *Memory) Size() int64 { return m.b.size }

// Device returns the ordinal of the GPU.
func (m *Memory) Device() int { return m.b.device.ordinal }

// Pointer returns the device address of the first byte, for your own kernels.
func (m *Memory) Pointer() uintptr { return uintptr(m.b.start) }

// ReadAt is that of [io.ReaderAt].
func (m *Memory) ReadAt(p []byte, off int64) (int, error) { return m.b.moveOne(false, p, off, io.EOF) }

// WriteAt is that of [io.WriterAt]. A write past the end is [ferry.ErrRange].
func (m *Memory) WriteAt(p []byte, off int64) (int, error) {
	return m.b.moveOne(true, p, off, errPastEnd)
}

func (b *block) moveOne(write bool, p []byte, off int64, short error) (int, error) {
	if off < 0 {
		return 0, errs.New(errs.ErrRange, "offset %d of GPU memory is negative", off)
	}
	n := int(min(int64(len(p)), max(b.size-off, 0)))
	if err := b.Move(write, []store.Piece{{Batcher: b, Offset: off, Memory: p[:n]}}); err != nil {
		return 0, err
	}
	if n < len(p) {
		return n, short
	}
	return n, nil
}

// Fallback returns the latest reason why a copy of this memory went through a buffer that it could have done
// without: host memory could not be page-locked, or two GPUs cannot reach each other. The bytes are right either
// way. It is nil if that has not happened.
func (m *Memory) Fallback() error {
	if cause := m.b.fallback.Load(); cause != nil {
		return *cause
	}
	return nil
}

func (b *block) setFallback(what string, cause error) {
	err := fmt.Errorf("copying through buffers instead of %s: %w", what, cause)
	b.fallback.Store(&err)
}

// Close waits until the device has finished with the copies that are using the memory, and frees it if it came
// from [Alloc]. Closing its region does that. It never waits for another process: memory that one has mapped is
// freed later, by [Memory.Released]. A second Close returns nil.
func (m *Memory) Close() (err error) {
	m.b.closeOnce.Do(func() {
		m.b.guard.Close()
		m.b.revokeMappings()
		err = errors.Join(m.b.lent.Pin.Release(), m.b.unref())
		if err != nil {
			err = fmt.Errorf("close memory of GPU %d: %w", m.Device(), err)
		}
	})
	return err
}

func (b *block) unref() error {
	if b.refs.Add(-1) > 0 {
		return nil
	}
	defer close(b.released)
	return b.release()
}

func (b *block) release() (err error) {
	if b.mapping != nil {
		err = b.device.context.Do(func(c cu.Current) error { return b.device.closeMapping(c, b.mapping) })
	}
	if b.reservation != nil {
		err = b.device.context.Do(b.reservation.free)
	}
	if b.owned {
		err = b.device.context.Do(func(c cu.Current) error { return c.Free(b.start) })
	}
	return errors.Join(err, reserve.unref(), b.device.release())
}
