package file

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/directio"
	"github.com/ferry-xfer/ferry/internal/base/posixlock"
)

// OpenDirect is that of [directio.Opener].
func (h *handle) OpenDirect() (directio.File, error) {
	d, err := h.openDirect()
	if err != nil {
		return directio.File{}, fmt.Errorf("no direct I/O to %q: %w", h.name, err)
	}
	return directio.File{FD: d.fd, Readable: h.readable, Writable: h.writable, Unit: int64(d.page)}, nil
}

func (h *handle) openDirect() (*direct, error) {
	if !h.guard.Acquire() {
		return nil, errFileClosed
	}
	defer h.guard.Release()
	if h.flags&unix.O_DSYNC != 0 {
		return nil, errors.New("it was opened for synchronous writes, which a library's own descriptors might not make")
	}
	var stat unix.Stat_t
	if err := unix.Fstat(h.fd, &stat); err != nil {
		return nil, err
	}
	fd, err := reopen(fmt.Sprint("/proc/self/fd/", h.fd), &stat, h.flags&unix.O_ACCMODE|unix.O_DIRECT)
	if err != nil {
		return nil, err
	}
	d, err := newDirect(fd)
	if err != nil {
		return nil, errors.Join(err, posixlock.Close(fd))
	}
	return d, nil
}
