package cuda

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// exportInfo come with a lease on a block. The handle is of its whole allocation.
type exportInfo struct {
	Handle    cu.Handle
	Off, Size int64
}

// Export offers leases on the block. Another process holds one for as long as it has the block mapped.
func (b *block) Export() (wire.Mapping, error) {
	if !b.guard.Acquire() {
		return wire.Mapping{}, errMemoryClosed
	}
	defer b.guard.Release()
	b.exporting.Lock()
	defer b.exporting.Unlock()
	if b.server == nil {
		var err error
		b.server, err = b.offer()
		if err != nil {
			return wire.Mapping{}, fmt.Errorf("GPU %d: %w", b.device.ordinal, err)
		}
	}
	return wire.Mapping{Kind: wire.MappingCUDA, Token: b.server.Token}, nil
}

func (b *block) offer() (*mapref.Server, error) {
	if !b.plain {
		return nil, errors.New("the memory is managed, or from a pool or cuMemMap, which CUDA IPC does not export")
	}
	t := exportInfo{Size: b.size}
	err := b.device.context.Do(func(c cu.Current) error {
		base, _, err := c.Mapping(b.start)
		if err == nil {
			t.Off = int64(b.start - base)
			t.Handle, err = c.Export(base)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return mapref.Serve(func(conn *net.UnixConn) error { return binary.Write(conn, binary.LittleEndian, t) })
}

// revokeMappings follows the closing of the guard. It asks importers to unmap, and holds the block until they have.
func (b *block) revokeMappings() {
	if b.server == nil {
		return
	}
	b.refs.Add(1)
	// Nobody is left to hear of a failure, which means that the context has crashed.
	if !b.server.Withdraw(func() { _ = b.unref() }) {
		b.refs.Add(-1)
	}
}

// Released returns a channel that is closed once Close has been called, and no other process or RDMA card has the
// memory mapped. Only then may wrapped memory that has been in a Mappable share be freed. It may be reused sooner.
//
// A peer unmaps as soon as it hears of the Close, or dies. One that is frozen holds this up, but not Close.
func (m *Memory) Released() <-chan struct{} { return m.b.released }
