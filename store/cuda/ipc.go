package cuda

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"

	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// exportInfo comes with a mapping reference to a block, which lies at Off in the allocation of the handle. If
// PartsSize is not zero there is no handle, and parts of so many bytes in all follow.
type exportInfo struct {
	Handle    cu.Handle
	Off, Size int64
	PartsSize int64
}

// Export serves mapping references to the block. Another process holds one for as long as it has the block mapped.
func (b *block) Export(dir socketdir.Dir) (wire.Mapping, error) {
	if !b.guard.Acquire() {
		return wire.Mapping{}, errMemoryClosed
	}
	defer b.guard.Release()
	b.exporting.Lock()
	defer b.exporting.Unlock()
	if b.server == nil {
		var err error
		b.server, err = b.serveRefs(dir)
		if err != nil {
			return wire.Mapping{}, fmt.Errorf("GPU %d: %w", b.device.ordinal, err)
		}
	}
	return wire.Mapping{Kind: wire.MappingCUDA, Token: b.server.Token}, nil
}

func (b *block) serveRefs(dir socketdir.Dir) (*mapref.Server, error) {
	if !b.plain {
		fd, err := b.exportPart(b.start) // so that the share knows if it cannot be mapped
		if err != nil {
			return nil, err
		}
		memfd.Close(fd)
		return mapref.Serve(dir, b.sendParts)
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
	return mapref.Serve(dir, func(conn *net.UnixConn) error { return binary.Write(conn, binary.LittleEndian, t) })
}

// revokeMappings follows the closing of the guard. It asks importers to unmap, and keeps a reference to the block until
// they have.
func (b *block) revokeMappings() {
	if b.server == nil {
		return
	}
	b.refs.Add(1)
	memory := mapref.Range{Start: uint64(b.start), Size: uint64(b.size)}
	// Nobody is left to hear of a failure, which means that the context has crashed.
	if !b.server.Withdraw(memory, func() { _ = b.unref() }) {
		b.refs.Add(-1)
	}
}

// Released returns a channel that is closed once Close has been called, and no other process or RDMA NIC has the
// memory mapped. Only then may wrapped memory that has been in a Mappable share be freed. It may be reused sooner.
//
// A peer unmaps as soon as it hears of the Close, or dies. One that is frozen holds this up, but not Close.
func (m *Memory) Released() <-chan struct{} { return m.b.released }

// An importer maps the memory of other processes for the GPU with its ordinal.
type importer int

// internalMemory is memory that only the engine sees.
type internalMemory struct{ memory *Memory }

func (i internalMemory) Bytes() *region.Region {
	r := region.New(region.Stored, i.memory.Size(), nil)
	r.Capabilities = *hook.Follow(i.memory)
	return r
}

func (i internalMemory) Closing() bool { return i.memory.b.guard.Closing() }
func (i internalMemory) Close() error  { return i.memory.Close() }

// An imported block is another process's. Its mapping reference is closed only after it has been unmapped.
type imported struct {
	internalMemory
	ref  *mapref.Ref
	done chan struct{}
}

func (ordinal importer) Import(ctx context.Context, dir socketdir.Dir, token mapref.Token) (region.Import, error) {
	if hasRing(int(ordinal)) {
		return nil, errRingOpen
	}
	var info exportInfo
	var memory *Memory
	open := func(setUp func(*block) error) (err error) {
		b := &block{size: info.Size}
		memory, err = b.open(int(ordinal), func() error { return setUp(b) })
		if err != nil {
			return fmt.Errorf("GPU %d: %w", ordinal, err)
		}
		return nil
	}
	// The end of ctx closes the reference under the exchange. That does no harm to parts, which their mappings keep
	// alive. But the owner could then free the allocation of a handle, so that is opened afterwards.
	ref, err := mapref.Acquire(ctx, dir, token, func(conn *net.UnixConn) error {
		if err := binary.Read(conn, binary.LittleEndian, &info); err != nil || info.PartsSize == 0 {
			return err
		}
		return open(func(b *block) error { return b.mapParts(conn, info) })
	})
	if err != nil {
		if memory != nil {
			err = errors.Join(err, memory.Close())
		}
		return nil, err
	}
	if memory == nil {
		if err := open(func(b *block) error { return b.mapFrom(info) }); err != nil {
			ref.Close()
			return nil, err
		}
	}
	i := &imported{internalMemory{memory}, ref, make(chan struct{})}
	go func() {
		defer close(i.done)
		ref.Wait()
		_ = i.memory.Close() // it fails only in a crashed context, which every copy reports
		ref.Close()
	}()
	return i, nil
}

func (ordinal importer) Scratch(size int64) (region.Import, error) {
	if hasRing(int(ordinal)) {
		return nil, errRingOpen
	}
	memory, err := Alloc(int(ordinal), size)
	if err != nil {
		return nil, err
	}
	return internalMemory{memory}, nil
}

func (i *imported) Close() error {
	err := i.memory.Close()
	i.ref.Close()
	<-i.done
	return err
}

// A mapping is another process's allocation. Many blocks may lie in one, and it is opened once.
type mapping struct {
	handle cu.Handle
	start  cu.Address
	users  int
}

func (b *block) mapFrom(t exportInfo) error {
	return b.device.context.Do(func(c cu.Current) (err error) {
		b.mapping, err = b.device.openMapping(c, t.Handle)
		if err != nil {
			return err
		}
		// The range comes from a peer, and a kernel that went out of bounds would crash the context.
		start, size, err := c.Mapping(b.mapping.start)
		size -= int64(b.mapping.start - start)
		if err == nil && (t.Off < 0 || t.Off > size-t.Size) {
			err = fmt.Errorf("%d bytes at offset %d do not lie in an allocation of %d", t.Size, t.Off, size)
		}
		b.start = b.mapping.start.Plus(t.Off)
		return err
	})
}

func (d *device) openMapping(c cu.Current, handle cu.Handle) (*mapping, error) {
	d.mappings.Lock()
	defer d.mappings.Unlock()
	m := d.mappings.open[handle]
	if m == nil {
		start, err := c.Import(handle)
		if err != nil {
			return nil, err
		}
		m = &mapping{handle: handle, start: start}
		d.mappings.open[handle] = m
	}
	m.users++
	return m, nil
}

func (d *device) closeMapping(c cu.Current, m *mapping) error {
	d.mappings.Lock()
	defer d.mappings.Unlock()
	m.users--
	if m.users > 0 {
		return nil
	}
	delete(d.mappings.open, m.handle)
	d.peering.Lock()
	defer d.peering.Unlock()
	d.peers.Clear()
	return c.Unmap(m.start)
}
