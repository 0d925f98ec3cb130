package file

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/nowait"
	"github.com/ferry-xfer/ferry/internal/base/posixlock"
)

// Options says how a file is opened. The zero value reads all of a file that exists.
type Options struct {
	// Write lets the file be written.
	Write bool
	// Create implies Write, and has [Open] make the file if there is none. No file is ever truncated.
	Create bool
	// Size is the extent that may be addressed, and by default the file's length. It may lie past the end:
	// the file then grows as it is written, and a read past its end is [ferry.ErrRange].
	Size int64
	// Direct bypasses the page cache. Any address, offset and length may be used, but only multiples of
	// 4 KiB are sure to be moved with no extra copy. Where it is refused, [File.Fallback] says so.
	Direct bool
	// Preallocate gives a writable file all of its Size at once, so that direct writes to a new file run in parallel:
	// ext4 takes one at a time if they extend it. Existing bytes stay, and the rest read as zeros, so the file's length no
	// longer shows how far a write got. Opening fails if there is no room. Where it is not supported, [File.Fallback] says so.
	Preallocate bool
	// NoIOUring uses preadv and pwritev even where io_uring works.
	NoIOUring bool
}

// Open opens a regular file or a block device. A missing one is both [ferry.ErrNotFound] and
// [io/fs.ErrNotExist].
func Open(path string, opts Options) (*File, error) {
	flags := unix.O_RDONLY
	if opts.Create {
		flags = unix.O_RDWR | unix.O_CREAT
	} else if opts.Write {
		flags = unix.O_RDWR
	}
	return newFile(path, opts, func() (int, string, error) {
		fd, err := open(path, flags)
		return fd, path, err
	})
}

// New returns a store for a file that is open. The store has a descriptor of its own, so f may be closed
// at any time, and its offset is left alone. If f was opened for direct I/O, that is what the store uses.
func New(f *os.File, opts Options) (*File, error) {
	if f == nil {
		return nil, errors.New("open file: the *os.File is nil")
	}
	return newFile(f.Name(), opts, func() (fd int, path string, err error) {
		conn, err := f.SyscallConn()
		if err != nil {
			return -1, "", err
		}
		closed := conn.Control(func(theirs uintptr) { fd, err = unix.FcntlInt(theirs, unix.F_DUPFD_CLOEXEC, 0) })
		return fd, fmt.Sprint("/proc/self/fd/", fd), errors.Join(closed, err)
	})
}

// newFile makes a store of a new descriptor, which comes with a path by which to open its file again.
func newFile(name string, opts Options, descriptor func() (fd int, path string, err error)) (*File, error) {
	h := &handle{name: name, size: opts.Size, writable: opts.Write || opts.Create, noRing: opts.NoIOUring}
	if opts.Size < 0 {
		return nil, h.failed("open", errs.New(errs.ErrRange, "the size is %d", opts.Size))
	}
	fd, path, err := descriptor()
	if err != nil {
		return nil, h.failed("open", err)
	}
	h.fd = fd
	if err := h.examine(path, opts); err != nil {
		return nil, h.failed("open", errors.Join(err, h.closeDescriptors()))
	}
	return &File{h}, nil
}

func (h *handle) examine(path string, opts Options) error {
	var stat unix.Stat_t
	if err := unix.Fstat(h.fd, &stat); err != nil {
		return err
	}
	length, err := lengthOf(h.fd, &stat)
	switch {
	case err != nil:
		return err
	case h.size == 0:
		h.size = length
	case h.size > length && stat.Mode&unix.S_IFMT == unix.S_IFBLK:
		return errs.New(errs.ErrRange, "the device holds %d bytes, and cannot grow to %d", length, h.size)
	}

	flags, err := unix.FcntlInt(uintptr(h.fd), unix.F_GETFL, 0)
	switch {
	case err != nil:
		return err
	case h.writable && flags&unix.O_ACCMODE == unix.O_RDONLY:
		return errs.New(errs.ErrDenied, "it is open only for reading")
	case h.writable && flags&unix.O_APPEND != 0:
		return errs.New(errs.ErrDenied, "it is open for appending, so every write would go to its end")
	case opts.Preallocate && !h.writable:
		return errs.New(errs.ErrDenied, "only a writable file can be preallocated")
	}
	h.flags, h.readable = flags, flags&unix.O_ACCMODE != unix.O_WRONLY
	if stat.Mode&unix.S_IFMT == unix.S_IFREG {
		h.device = uint64(stat.Dev) //nolint:unconvert,nolintlint // it is narrower on macOS
		h.fileSystem = nowait.FileSystemOf(h.fd, h.device)
	}
	err = h.setUpDirect(path, &stat, flags, opts.Direct)
	if err != nil || !opts.Preallocate || h.size == 0 || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return err
	}
	return h.preallocate()
}

// preallocate does not fall back on ftruncate, which could cut off what another process has just written.
func (h *handle) preallocate() error {
	_, err := ignoringEINTR(func() (int, error) { return 0, allocate(h.fd, h.size) })
	if errors.Is(err, errors.ErrUnsupported) {
		h.notPreallocated = err
	} else if err != nil {
		return fmt.Errorf("preallocating %d bytes: %w", h.size, err)
	}
	return nil
}

func lengthOf(fd int, stat *unix.Stat_t) (int64, error) {
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return stat.Size, nil
	case unix.S_IFBLK:
		return deviceSize(fd)
	case unix.S_IFDIR:
		return 0, unix.EISDIR
	default:
		return 0, errors.New("it is neither a regular file nor a block device")
	}
}

// open does not hang on a FIFO that has no writer.
func open(path string, flags int) (int, error) {
	if fd, ok := posixlock.Reuse(path, flags); ok {
		return fd, nil
	}
	fd, err := ignoringEINTR(func() (int, error) {
		return unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOCTTY|unix.O_NONBLOCK, 0o666)
	})
	if err != nil {
		return -1, err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags); err != nil {
		return -1, errors.Join(err, posixlock.Close(fd))
	}
	return fd, nil
}
