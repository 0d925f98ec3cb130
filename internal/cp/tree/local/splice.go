package local

import (
	"io/fs"
	"syscall"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/nowait"
	"github.com/ferry-xfer/ferry/internal/base/splice"
)

// minSpliceable spares small files the question of where they are.
const minSpliceable = 256 << 10

// A spliceableSnapshot is on a local file system, so a peer can be sent its cached pages. It is a region.Spliceable.
type spliceableSnapshot struct {
	snapshot
	fd int
}

func (s snapshot) store(info fs.FileInfo) ferry.Store {
	if info.Size() < minSpliceable {
		return s
	}
	fd := int(s.file.Fd())
	if nowait.FileSystemOf(fd, uint64(info.Sys().(*syscall.Stat_t).Dev)) == nil { //nolint:unconvert,nolintlint // it is narrower on macOS
		return s
	}
	return spliceableSnapshot{s, fd}
}

func (s spliceableSnapshot) Splice(pipe *splice.Pipe, off int64, size int) bool {
	return pipe.Fill(s.fd, off, size)
}

func (s spliceableSnapshot) Validate(int64) error { return s.check() }
