package shared

import (
	"context"
	"net"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// An imported block is mapped for as long as its lease lasts.
type imported struct {
	bytes    *region.Region
	lease    *mapref.Ref
	unmapped chan struct{}
	err      error
}

// Import waits for the block's owner.
func (Importer) Import(ctx context.Context, ticket mapref.Token) (region.Import, error) {
	fd := -1
	held, err := mapref.Acquire(ctx, ticket, func(conn *net.UnixConn) (err error) {
		fd, err = memfd.Receive(conn, make([]byte, 1))
		return err
	})
	if fd >= 0 {
		defer memfd.Close(fd)
	}
	if err != nil {
		return nil, err
	}
	i := &imported{lease: held, unmapped: make(chan struct{})}
	i.bytes, err = mapForReading(fd)
	if err != nil {
		held.Close()
		return nil, err
	}
	go func() {
		defer close(i.unmapped)
		held.Wait()
		i.bytes.Guard.Close()
		i.err = unmapFile(i.bytes.Memory)
		held.Close()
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
	i.lease.Close()
	<-i.unmapped
	return i.err
}
