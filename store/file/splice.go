package file

import (
	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/splice"
)

// These two let a peer read the file's cached pages without a copy. They have the contract of region.Spliceable.

func (h *handle) Splice(pipe *splice.Pipe, off int64, size int) bool {
	if !h.maySplice() || !h.guard.Acquire() {
		return false
	}
	defer h.guard.Release()
	return pipe.Fill(h.fd, off, size)
}

func (h *handle) Validate(end int64) error {
	if !h.maySplice() {
		return h.failed("read", errs.New(errs.ErrDenied, "it is never spliced"))
	}
	if !h.guard.Acquire() {
		return h.failed("read", errFileClosed)
	}
	defer h.guard.Release()
	var stat unix.Stat_t
	err := unix.Fstat(h.fd, &stat)
	if err == nil && stat.Size < end {
		err = errs.New(errs.ErrRange, "%w", &eofError{stat.Size, end})
	}
	return h.failed("read", err)
}

func (h *handle) maySplice() bool {
	return h.readable && h.direct == nil && h.fileSystem.Allows(false, h.flags)
}
