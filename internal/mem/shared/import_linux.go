package shared

import (
	"context"
	"net"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// An imported block is mapped for as long as its mapping reference lasts.
type imported struct {
	bytes    *region.Region
	ref      *mapref.Ref
	unmapped chan struct{}
	err      error
}

// Import waits for the block's owner.
func (Importer) Import(ctx context.Context, dir socketdir.Dir, token mapref.Token) (region.Import, error) {
	fd := -1
	ref, err := mapref.Acquire(ctx, dir, token, func(conn *net.UnixConn) (err error) {
		fd, err = memfd.Receive(conn, make([]byte, 1))
		return err
	})
	if fd >= 0 {
		defer memfd.Close(fd)
	}
	if err != nil {
		return nil, err
	}
	i := &imported{ref: ref, unmapped: make(chan struct{})}
	i.bytes, err = mapForReading(fd)
	if err != nil {
		ref.Close()
		return nil, err
	}
	go func() {
		defer close(i.unmapped)
		ref.Wait()
		i.bytes.Guard.Close()
		i.err = unmapFile(i.bytes.Memory)
		ref.Close()
	}()
	return i, nil
}

func mapForReading(fd int) (*region.Region, error) {
	size, err := memfd.Size(fd)
	if err != nil {
		return nil, err
	}
	r := region.New(region.Host, size, nil)
	r.Memory, err = mapFile(fd, size, unix.PROT_READ)
	return r, err
}

func (i *imported) Bytes() *region.Region { return i.bytes }
func (i *imported) Closing() bool         { return i.bytes.Guard.Closing() }

func (i *imported) Close() error {
	i.ref.Close()
	<-i.unmapped
	return i.err
}
