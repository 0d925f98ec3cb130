// Package file makes files and block devices into regions.
//
//	f, err := file.Open("/cache/prompt-17", file.Options{Create: true, Size: blocks.Size(), Direct: true})
//	region, err := agent.Attach(f)
//	defer region.Close()
//	err = agent.Copy(ctx, region.All(), blocks, ferry.CopyOptions{})
//
// A copy between memory and files needs no staging buffer. Pieces that adjoin in a file become one
// vectored call, and the calls for all the files of a list are submitted together through io_uring. Where
// that is refused, threads make them with preadv and pwritev, and [File.Fallback] says why.
package file

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/nowait"
	"github.com/ferry-xfer/ferry/internal/base/posixlock"
	"github.com/ferry-xfer/ferry/internal/driver/uring"
	"github.com/ferry-xfer/ferry/store"
)

// A File is a store for [ferry.Agent.Attach]. Its methods are safe for concurrent use, with copies too.
//
// A copy to it is done once any reader would see the bytes. They survive a crash after [File.Sync].
type File struct {
	h *handle
}

var (
	_ ferry.Store    = (*File)(nil)
	_ store.Provider = (*File)(nil)
)

// A handle is a file's descriptors, which may be used only under its guard.
type handle struct {
	name               string
	size               int64
	device             uint64 // of its file system
	readable, writable bool
	noRing             bool
	flags              int                // that it was opened with
	fileSystem         *nowait.FileSystem // or nil
	notPreallocated    error

	guard  guard.Guard
	fd     int     // goes through the page cache
	direct *direct // nil if there is no direct I/O

	noDirect, ringFailure atomic.Pointer[error]
	closeOnce             sync.Once
}

// Capabilities implements [store.Provider]. A File is a batcher.
func (f *File) Capabilities() store.Capabilities {
	h := f.h
	return store.Capabilities{Self: f, Path: "file", ReadOnly: !h.writable, Batcher: h, MultiStore: h, Queued: h.direct != nil}
}

// Size returns the extent that may be addressed: [Options.Size], or the length when it was opened.
func (f *File) Size() int64 { return f.h.size }

// ReadAt implements [io.ReaderAt]. The extent does not bound it.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	n, err := f.h.moveOne(false, p, off)
	if errors.As(err, new(*eofError)) {
		err = io.EOF
	}
	return n, err
}

// WriteAt implements [io.WriterAt]. The extent does not bound it.
func (f *File) WriteAt(p []byte, off int64) (int, error) { return f.h.moveOne(true, p, off) }

// Sync returns once the bytes of every finished write are on stable storage. It does not sync the
// directory of a new file.
func (f *File) Sync() error {
	h := f.h
	if !h.guard.Acquire() {
		return h.failed("sync", errFileClosed)
	}
	defer h.guard.Release()
	_, err := ignoringEINTR(func() (int, error) { return 0, unix.Fsync(h.fd) })
	return h.failed("sync", err)
}

// Fallback returns why io_uring, or the direct I/O or preallocation that was asked for, is not in use, or was not for
// some calls. It also says if the file is on 3FS. The bytes are right either way. It is nil if none of that is so.
func (f *File) Fallback() (err error) {
	h := f.h
	if !h.noRing {
		// A read of no descriptor shows whether a ring can be made and entered.
		h.recordRingFailure(uring.Do(false, []uring.Op{{FD: -1, Vector: [][]byte{{0}}}}))
	}
	if cause := h.ringFailure.Load(); cause != nil {
		err = fmt.Errorf("preadv and pwritev stand in for io_uring: %w", *cause)
	}
	if cause := h.noDirect.Load(); cause != nil {
		err = errors.Join(err, fmt.Errorf("the page cache stands in for direct I/O to %q: %w", h.name, *cause))
	}
	if h.notPreallocated != nil {
		err = errors.Join(err, fmt.Errorf("%q is not preallocated, and grows as it is written: %w", h.name, h.notPreallocated))
	}
	if h.isOn3FS() {
		err = errors.Join(err, errOn3FS)
	}
	return err
}

func (h *handle) recordRingFailure(failure error) {
	if failure != nil {
		h.ringFailure.Store(&failure)
	}
}

func (h *handle) recordNoDirect(cause error) { h.noDirect.Store(&cause) }

// Close waits for the calls that are using the file, and then closes its descriptors. Closing the file's
// region does that. A second Close returns nil.
//
// Closing any descriptor drops the process's POSIX record locks on the file. So on Linux, while it has any, the
// descriptors stay open, to be used by the next [Open] or closed once the locks have gone.
func (f *File) Close() (err error) {
	f.h.closeOnce.Do(func() {
		f.h.guard.Close()
		err = f.h.failed("close", f.h.closeDescriptors())
	})
	return err
}

func (h *handle) closeDescriptors() error {
	err := posixlock.Close(h.fd)
	if h.direct != nil {
		err = errors.Join(err, posixlock.Close(h.direct.fd))
	}
	return err
}

var errFileClosed = errs.New(errs.ErrClosed, "the file has been closed")

func (h *handle) failed(operation string, err error) error { return failed(operation, h.name, err) }

// failed names the operation and the file, and gives err its kind.
func failed(operation, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		err = errs.New(errs.ErrNotFound, "%w", err)
	case errors.Is(err, fs.ErrPermission):
		err = errs.New(errs.ErrDenied, "%w", err)
	}
	return errs.InFile(name, fmt.Errorf("%s file %q: %w", operation, name, err))
}

// ignoringEINTR makes a system call again if a signal interrupts it.
func ignoringEINTR(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}
