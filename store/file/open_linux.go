package file

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/posixlock"
)

func deviceSize(fd int) (int64, error) {
	size, err := unix.IoctlGetInt(fd, unix.BLKGETSIZE64)
	return int64(size), err
}

// allocate sets the length too. With FALLOC_FL_KEEP_SIZE, writes would still extend the file.
func allocate(fd int, size int64) error { return unix.Fallocate(fd, 0, 0, size) }

// setUpDirect gives the file a second descriptor, so that it has one of each kind. A descriptor's flag
// cannot be switched instead, since other calls, and perhaps the caller, are using it.
func (h *handle) setUpDirect(path string, stat *unix.Stat_t, flags int, wanted bool) error {
	kept := flags & (unix.O_ACCMODE | unix.O_SYNC | unix.O_NOATIME)
	if flags&unix.O_DIRECT != 0 {
		cached, err := reopen(path, stat, kept)
		if err != nil {
			return fmt.Errorf("opening it again, for the pieces that direct I/O cannot take: %w", err)
		}
		h.useDirect(h.fd, nil)
		h.fd = cached
	} else if wanted {
		h.useDirect(reopen(path, stat, kept|unix.O_DIRECT))
	}
	return nil
}

func (h *handle) useDirect(fd int, err error) {
	if err == nil {
		h.direct, err = newDirect(fd)
		if err == nil {
			return
		}
		_ = posixlock.Close(fd)
	}
	h.recordNoDirect(err)
}

func reopen(path string, want *unix.Stat_t, flags int) (int, error) {
	fd, err := open(path, flags)
	if err != nil {
		return -1, os.NewSyscallError("open", err)
	}
	var got unix.Stat_t
	err = unix.Fstat(fd, &got)
	if err == nil && (got.Dev != want.Dev || got.Ino != want.Ino) {
		err = errors.New("the file was replaced while it was being opened")
	}
	if err != nil {
		return -1, errors.Join(err, posixlock.Close(fd))
	}
	return fd, nil
}

// newDirect asks what alignment a descriptor needs. Kernels before 6.1, and some file systems, do not say.
func newDirect(fd int) (*direct, error) {
	var stat unix.Statx_t
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat) // a failure leaves it saying nothing
	return directFor(fd, &stat)
}

func directFor(fd int, stat *unix.Statx_t) (*direct, error) {
	d := &direct{fd: fd, address: 4096, block: 4096}
	if stat.Mask&unix.STATX_DIOALIGN != 0 {
		if stat.Dio_offset_align == 0 {
			return nil, errors.New("the file system takes the flag for this file, and ignores it")
		}
		d.address, d.block = int(stat.Dio_mem_align), int(stat.Dio_offset_align)
	}
	d.page = max(d.block, os.Getpagesize())
	if d.page > maxAlignment {
		return nil, fmt.Errorf("the device needs blocks of %d bytes", d.block)
	}
	// Since Linux 6.12 a file system's block may be several pages, which the cache reads and writes back as one.
	// A larger size than any such block is only a hint.
	if size := int(stat.Blksize); size > d.page && maxAlignment%size == 0 {
		d.page = size
	}
	return d, nil
}
