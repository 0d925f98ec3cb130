package cuda

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memfd"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file maps memory from cuMemMap between processes. Such a block may span many allocations, its parts. Each goes
// to the importer as a descriptor, and the importer maps them end to end.
//
// The owner may also put new allocations behind the same addresses, as vLLM does when it sleeps and wakes. An importer
// would go on reading the old ones, so each of its reads is checked: see [block.CheckImports].

// remapCheckEvery bounds how long an idle importer keeps memory allocated that its owner has unmapped.
const remapCheckEvery = 2 * time.Second

var errRemapped = errs.New(wire.ErrUnmapped, "its owner has put other memory at its addresses")

// A part is one mapping of an allocation.
type part struct {
	start cu.Address
	size  int64
}

// importers has what backed a block's first byte when each of them was given the block.
type importers struct {
	sync.Mutex
	backings map[*net.UnixConn]cu.Backing
}

// withContext is for calls on the block's addresses, which may be other memory's once it has been closed.
func (b *block) withContext(work func(cu.Current) error) error {
	if !b.guard.Acquire() {
		return errMemoryClosed
	}
	defer b.guard.Release()
	return b.device.context.Do(work)
}

// exportPart returns a descriptor for the allocation at an address.
func (b *block) exportPart(at cu.Address) (fd int, err error) {
	err = b.withContext(func(c cu.Current) error {
		backing, err := c.RetainBacking(at)
		if err != nil {
			return fmt.Errorf("the memory is managed or from a pool, which CUDA IPC does not export: %w", err)
		}
		defer func() { _ = c.ReleaseBacking(backing) }() // it fails only in a crashed context
		fd, err = c.ExportBacking(backing)
		if err != nil {
			return fmt.Errorf("the memory is from cuMemMap, and its allocator may not have asked for CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: %w", err)
		}
		return nil
	})
	return fd, err
}

// sendParts serves an importer for as long as it holds its reference.
func (b *block) sendParts(conn *net.UnixConn) error {
	var first cu.Backing
	var parts []part
	err := b.withContext(func(c cu.Current) (err error) {
		first, err = c.RetainBacking(b.start)
		return err
	})
	if err != nil {
		return err
	}
	defer b.importers.add(b.device, conn, first)()

	err = b.withContext(func(c cu.Current) error {
		for at := b.start; at < b.start.Plus(b.size); {
			start, size, err := c.Mapping(at)
			if err != nil {
				return err
			}
			parts, at = append(parts, part{start, size}), start.Plus(size)
		}
		return nil
	})
	if err != nil {
		return err
	}
	info := exportInfo{Off: int64(b.start - parts[0].start), Size: b.size}
	for _, p := range parts {
		info.PartsSize += p.size
	}
	if err := binary.Write(conn, binary.LittleEndian, info); err != nil {
		return err
	}
	for _, p := range parts {
		if err := b.sendPart(conn, p); err != nil {
			return err
		}
	}
	b.watchImporter(conn)
	return nil
}

func (b *block) sendPart(conn *net.UnixConn, p part) error {
	fd, err := b.exportPart(p.start)
	if err != nil {
		return err
	}
	defer memfd.Close(fd)
	return memfd.Send(conn, binary.LittleEndian.AppendUint64(nil, uint64(p.size)), fd)
}

// watchImporter returns once the importer has closed its reference.
func (b *block) watchImporter(conn *net.UnixConn) {
	for conn.SetReadDeadline(time.Now().Add(remapCheckEvery)) == nil {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		_ = b.CheckImports() // for what it asks of importers
	}
}

// add takes over the reference to the backing.
func (is *importers) add(d *device, conn *net.UnixConn, first cu.Backing) (remove func()) {
	is.Lock()
	defer is.Unlock()
	if is.backings == nil {
		is.backings = make(map[*net.UnixConn]cu.Backing)
	}
	is.backings[conn] = first
	return func() {
		is.Lock()
		delete(is.backings, conn)
		is.Unlock()
		d.releaseBacking(first)
	}
}

// releaseBacking fails only in a crashed context, which every copy reports.
func (d *device) releaseBacking(b cu.Backing) {
	_ = d.context.Do(func(c cu.Current) error { return c.ReleaseBacking(b) })
}

// firstBacking returns what backs the block's first byte now, or zero if nothing does. It holds no reference, so it is
// only for comparing with one that is held. A block is remapped as a whole, so its first part stands for them all.
func (b *block) firstBacking() (now cu.Backing, err error) {
	err = b.withContext(func(c cu.Current) error {
		retained, err := c.RetainBacking(b.start)
		if err != nil {
			return err
		}
		now = retained
		return c.ReleaseBacking(retained)
	})
	return now, err
}

// CheckImports is that of [region.Remappable].
func (b *block) CheckImports() (err error) {
	b.importers.Lock()
	defer b.importers.Unlock()
	if len(b.importers.backings) == 0 {
		return nil
	}
	now, unmapped := b.firstBacking()
	for conn, given := range b.importers.backings {
		if unmapped != nil || given != now {
			_ = conn.CloseWrite() // which asks it to unmap
			err = errRemapped
		}
	}
	return err
}

// A reservation is the addresses at which another process's parts are mapped.
type reservation struct {
	part
	mapped []part
}

// mapParts takes sizes from a peer, and a kernel that went out of bounds would crash the context.
func (b *block) mapParts(conn *net.UnixConn, info exportInfo) error {
	if info.Off < 0 || info.Off > info.PartsSize-info.Size {
		return fmt.Errorf("%d bytes at offset %d do not lie in allocations of %d", info.Size, info.Off, info.PartsSize)
	}
	return b.device.context.Do(func(c cu.Current) error {
		start, err := c.Reserve(info.PartsSize)
		if err != nil {
			return err
		}
		r := &reservation{part: part{start, info.PartsSize}}
		b.reservation, b.start = r, start.Plus(info.Off)
		for off := int64(0); off < r.size; {
			p, err := receivePart(c, conn, start.Plus(off), r.size-off)
			if err != nil {
				return err
			}
			r.mapped, off = append(r.mapped, p), off+p.size
		}
		return c.AllowReads(start, r.size, b.device.ordinal)
	})
}

func receivePart(c cu.Current, conn *net.UnixConn, at cu.Address, room int64) (part, error) {
	var size [8]byte
	fd, err := memfd.Receive(conn, size[:])
	if err != nil {
		return part{}, fmt.Errorf("not all of its allocations could be exported: %w", err)
	}
	defer memfd.Close(fd)
	p := part{at, int64(binary.LittleEndian.Uint64(size[:]))}
	if p.size <= 0 || p.size > room {
		return part{}, fmt.Errorf("an allocation of %d bytes does not fit in the %d that are left", p.size, room)
	}
	return p, c.MapBacking(p.start, p.size, fd)
}

func (r *reservation) free(c cu.Current) (first error) {
	for _, p := range r.mapped {
		if err := c.UnmapBacking(p.start, p.size); first == nil { // in a context that has crashed, they all fail alike
			first = err
		}
	}
	return errors.Join(first, c.Unreserve(r.start, r.size))
}
