package shared

import (
	"errors"
	"net"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
)

// A file is a memfd that can be written only through its maker's own mapping.
type file struct {
	fd     int
	memory []byte
	promoter

	mu     sync.Mutex
	server *mapref.Server // nil until it is first offered
}

func newFile(size int) (*file, error) {
	fd, err := memfd.Create("ferry-region", int64(size))
	if err != nil {
		return nil, err
	}
	memory, err := mapFile(fd, int64(size), unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		memfd.Close(fd)
		return nil, err
	}
	f := &file{fd: fd, memory: memory}
	// A descriptor that is only readable would not do, since it can be opened again through /proc.
	if err := memfd.Seal(fd, unix.F_SEAL_FUTURE_WRITE); err != nil {
		return nil, errors.Join(err, f.close())
	}
	f.startPromoting()
	return f, nil
}

func (f *file) offer(dir socketdir.Dir) (_ mapref.Token, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.server == nil {
		f.server, err = mapref.Serve(dir, func(conn *net.UnixConn) error { return memfd.Send(conn, []byte{0}, f.fd) })
		if err != nil {
			return mapref.Token{}, err
		}
	}
	return f.server.Token, nil
}

func (f *file) close() error {
	f.stopPromoting()
	if f.server != nil {
		f.server.Close()
	}
	memfd.Close(f.fd)
	return unmapFile(f.memory)
}
