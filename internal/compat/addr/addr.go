// Package addr turns raw addresses into regions, shares and lists. It is for front ends of libraries whose API names
// memory by address, as NIXL's and Mooncake's do.
//
// A [Registry] has an agent's own registrations. The front end sends a [Snapshot] of it to a peer, by any means, and
// the peer loads that into a [Remote]. Both have a [Table], which makes the lists for a copy.
package addr

import "fmt"

// A Kind is a type of memory or storage.
type Kind uint32

// The kinds. Their numbers cross the C interface and the wire.
const (
	DRAM Kind = iota
	VRAM
	Block
	Object
	File
	// Unified is host and GPU memory in one address space, as CUDA has them. Its registrations must not overlap.
	Unified
)

func (k Kind) String() string {
	if names := [...]string{"DRAM", "VRAM", "BLOCK", "OBJ", "FILE", "memory"}; int(k) < len(names) {
		return names[k]
	}
	return fmt.Sprint("memory type ", uint32(k))
}

func (k Kind) isMemory() bool { return k == DRAM || k == VRAM || k == Unified }

// A Row is a descriptor, laid out as in an N x 3 array. In storage, Addr is an offset.
type Row struct{ Addr, Len, Device uint64 }

func (r Row) String() string { return fmt.Sprintf("(%#x, %d, %d)", r.Addr, r.Len, r.Device) }

// A StridedRow is Count descriptors that start Stride bytes apart, laid out as in an N x 5 array.
type StridedRow struct {
	Row
	Stride, Count uint64
}

func (r StridedRow) String() string {
	return fmt.Sprintf("(%#x, %d, %d, %d, %d)", r.Addr, r.Len, r.Device, r.Stride, r.Count)
}

// Backends is a set of a front end's back ends, with a bit for each.
type Backends uint16

// Networked are the back ends that reach other agents. Only their memory is shared.
const Networked Backends = 0xff
