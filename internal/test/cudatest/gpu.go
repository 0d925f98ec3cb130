package cudatest

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A GPU makes what a program such as PyTorch would. All of it lasts until the test ends.
type GPU struct {
	Driver
	context cu.Context
	ordinal int
}

// For returns the driver for a subtest.
func (d Driver) For(t testing.TB) Driver { return Driver{d.Driver, t} }

// GPU returns a device, or skips the test if there is no such one.
func (d Driver) GPU(ordinal int) GPU {
	device, err := d.Device(ordinal)
	if err != nil {
		d.t.Skip(err)
	}
	context := Must(device.Retain())
	d.t.Cleanup(func() { Check(d.t, context.Release()) })
	return GPU{d, context, ordinal}
}

// Do makes calls that must succeed, in the device's primary context.
func (g GPU) Do(work func(cu.Current) error) {
	g.t.Helper()
	Check(g.t, g.context.Do(work))
}

func (g GPU) atEnd(work func(cu.Current) error) { g.t.Cleanup(func() { g.Do(work) }) }

// CurrentContext returns the thread's, or zero.
func (d Driver) CurrentContext() (context uintptr) {
	Check(d.t, d.Call("cuCtxGetCurrent", uintptr(unsafe.Pointer(&context))))
	return context
}

// A Tensor is device memory, which it reads and writes without Ferry.
type Tensor struct {
	gpu   GPU
	Start cu.Address
}

// Tensor returns memory that holds content. It lies in the middle of its allocation, between bytes that must
// stay as they are.
func (g GPU) Tensor(content []byte) Tensor {
	const margin = 512
	var whole Tensor
	g.Do(func(c cu.Current) error {
		start, err := c.Alloc(int64(len(content) + 2*margin))
		whole = Tensor{g, start}
		return err
	})
	g.atEnd(func(c cu.Current) error { return c.Free(whole.Start) })
	Must(whole.WriteAt(content, margin))
	for _, off := range []int64{0, int64(margin + len(content))} {
		Must(whole.WriteAt(Noise(99, margin), off))
		g.t.Cleanup(func() { WantBytes(g.t, whole.Read(off, margin), Noise(99, margin)) })
	}
	return Tensor{g, whole.Start.Plus(margin)}
}

// Read returns n bytes.
func (m Tensor) Read(off int64, n int) []byte {
	content := make([]byte, n)
	Must(m.ReadAt(content, off))
	return content
}

// ReadAt is that of io.ReaderAt.
func (m Tensor) ReadAt(p []byte, off int64) (int, error) { return m.move(false, p, off) }

// WriteAt is that of io.WriterAt.
func (m Tensor) WriteAt(p []byte, off int64) (int, error) { return m.move(true, p, off) }

func (m Tensor) move(write bool, p []byte, off int64) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	var pinner runtime.Pinner
	pinner.Pin(&p[0])
	defer pinner.Unpin()
	dst, src := cu.AddressOf(p), m.Start.Plus(off)
	if write {
		dst, src = src, dst
	}
	return len(p), m.gpu.Memcpy(dst, src, len(p))
}

// Memcpy is a plain cuMemcpy, and the wait that it needs when its source is pageable.
func (g GPU) Memcpy(dst, src cu.Address, n int) error {
	return g.context.Do(func(c cu.Current) error {
		return errors.Join(g.Call("cuMemcpy", uintptr(dst), uintptr(src), uintptr(n)), c.Drain(0))
	})
}

// Pinned returns host memory that the program has page-locked itself.
func (g GPU) Pinned(size int) (memory []byte) {
	g.Do(func(c cu.Current) (err error) {
		memory, err = c.AllocHost(size)
		return err
	})
	g.atEnd(func(c cu.Current) error { return c.FreeHost(memory) })
	return memory
}

// Stream returns a new stream.
func (g GPU) Stream() (s cu.Stream) {
	g.Do(func(c cu.Current) (err error) {
		s, err = c.NewStream()
		return err
	})
	g.atEnd(func(c cu.Current) error { return c.DestroyStream(s) })
	return s
}

// Event returns a new event.
func (g GPU) Event() (e cu.Event) {
	g.Do(func(c cu.Current) (err error) {
		e, err = c.NewEvent()
		return err
	})
	g.atEnd(func(c cu.Current) error { return c.DestroyEvent(e) })
	return e
}

// SlowFill returns a function that queues work on a stream, as a slow kernel: it fills n bytes with a value, but
// only once finish has been called. Nothing is allocated meanwhile, for which a real driver might wait.
func (g GPU) SlowFill(s cu.Stream, at cu.Address, value byte, n int) (queue, finish func()) {
	flag := (*atomic.Uint32)(unsafe.Pointer(&g.Pinned(4)[0]))
	flag.Store(0)
	finish = sync.OnceFunc(func() { flag.Store(1) })
	g.atEnd(func(c cu.Current) error {
		finish()
		return c.Drain(s)
	})
	return func() {
		g.Do(func(cu.Current) error {
			return errors.Join(
				g.Call("cuStreamWaitValue32_v2", uintptr(s), uintptr(unsafe.Pointer(flag)), 1, 0),
				g.Call("cuMemsetD8Async", uintptr(at), uintptr(value), uintptr(n), uintptr(s)))
		})
	}, finish
}
