// Package gds copies between files and GPU memory by GPUDirect Storage, with no buffer in host memory. It loads NVIDIA's
// libcufile at the first such copy, so it builds with no toolkit and no cgo.
//
//	f, err := file.Open("/nvme/prompt-17", file.Options{Direct: true})
//	stored, err := agent.Attach(gds.New(f))
//	defer stored.Close()
//	err = agent.Copy(ctx, pool.Blocks(65536).Pick(ids), stored.All(), ferry.CopyOptions{})
//
// Where cuFile is missing or would itself go through host memory, and for bytes that are not aligned to 4 KiB, Ferry uses
// its own staging buffers. [ferry.Request.Fallback] and [File.Fallback] then say why.
//
// Its tests have met only a fake of cuFile, and never a GPU.
package gds

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/directio"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/posixlock"
	"github.com/ferry-xfer/ferry/internal/driver/cufile"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/store/file"
)

// A File is a store for [ferry.Agent.Attach]. A local copy between it and GPU memory goes through cuFile. In every other
// copy, and in its errors, it is the [file.File] that it was made from.
type File struct {
	capabilitiesHook
	h *handle
}

var _ ferry.Store = (*File)(nil)

type capabilitiesHook = hook.To[*region.Capabilities]

// A handle is a file's registration with cuFile, which is tried for once and may be used only under its guard.
type handle struct {
	file     *file.File
	guard    guard.Guard
	fallback atomic.Pointer[error]

	registerOnce, closeOnce sync.Once
	unregistered            error
	driver                  *cufile.Driver // nil unless the rest is set
	direct                  directio.File
	registered              cufile.Handle
}

// New returns a store that owns f.
func New(f *file.File) *File {
	g := &File{h: &handle{file: f}}
	capabilities, _ := region.CapabilitiesOf(f) // a file's are valid
	capabilities.Self, capabilities.GPUDirect = g, g.h
	g.capabilitiesHook = hook.New(&capabilities)
	return g
}

// Size is [file.File.Size].
func (f *File) Size() int64 { return f.h.file.Size() }

// ReadAt is [file.File.ReadAt].
func (f *File) ReadAt(p []byte, off int64) (int, error) { return f.h.file.ReadAt(p, off) }

// WriteAt is [file.File.WriteAt].
func (f *File) WriteAt(p []byte, off int64) (int, error) { return f.h.file.WriteAt(p, off) }

// Sync is [file.File.Sync]. It covers what cuFile has written.
func (f *File) Sync() error { return f.h.file.Sync() }

// Fallback returns the latest reason why a copy with GPU memory went through a buffer, on the host or the GPU, joined
// with [file.File.Fallback]. The bytes are right either way.
func (f *File) Fallback() error {
	if cause := f.h.fallback.Load(); cause != nil {
		return errors.Join(*cause, f.h.file.Fallback())
	}
	return f.h.file.Fallback()
}

// Close waits for the batches that are using the file, and then closes it. Closing its region does that. A second Close
// returns nil.
func (f *File) Close() (err error) {
	f.h.closeOnce.Do(func() {
		f.h.guard.Close()
		if f.h.driver != nil {
			f.h.deregister()
		}
		err = f.h.file.Close()
	})
	return err
}

// register returns why cuFile cannot be used for the file, or nil.
func (h *handle) register() error {
	h.registerOnce.Do(func() { h.unregistered = h.tryRegister() })
	return h.unregistered
}

func (h *handle) tryRegister() error {
	driver, err := cufile.Open()
	if err != nil {
		return err
	}
	support, err := driver.Support()
	if err != nil {
		return err
	}
	opener, ok := h.file.Capabilities().Batcher.(directio.Opener)
	if !ok {
		return errors.New("it needs Linux")
	}
	direct, err := opener.OpenDirect()
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	err = unix.Fstat(direct.FD, &stat)
	if err == nil {
		err = support.Check(&stat)
	}
	if err == nil && posixlock.Held(direct.FD) {
		err = errors.New("cuFile could drop this process's POSIX record locks on the file")
	}
	if err == nil {
		h.registered, err = driver.RegisterFile(direct.FD)
	}
	if err != nil {
		_ = posixlock.Close(direct.FD) // nothing has been written through it
		return err
	}
	h.driver, h.direct = driver, direct
	return nil
}

// lockPeriod is how often to retry deregistering a file that is locked.
const lockPeriod = 100 * time.Millisecond

// deregister has cuFile close descriptors of its own, so it is put off until that would drop no lock.
func (h *handle) deregister() {
	if posixlock.Held(h.direct.FD) {
		time.AfterFunc(lockPeriod, h.deregister)
		return
	}
	h.driver.DeregisterFile(h.registered)
	_ = unix.Close(h.direct.FD) // direct writes have reported their errors
}
