package cudatest

import (
	"errors"
	"unsafe"

	"github.com/ferry-xfer/ferry/internal/driver/cu"
)

// allocationProperties is a CUmemAllocationProp, and accessDescription a CUmemAccessDesc.
type (
	allocationProperties struct {
		kind, handleTypes uint32
		location          location
		_                 [16]byte
	}
	accessDescription struct {
		location location
		flags    uint32
	}
	location struct{ kind, id uint32 }
)

const (
	allocationPinned     = 1
	handleTypeDescriptor = 1
	locationDevice       = 1
	accessReadWrite      = 3
)

// A Segment is a range of addresses whose start is backed by one allocation for each granule, as PyTorch's expandable
// segments are. Peer access does not cover it.
type Segment struct {
	Tensor
	Granule int

	properties allocationProperties
	mapped     int
}

// Segment reserves so many granules, and maps none. If it is exportable, its allocations can become descriptors.
func (g GPU) Segment(granules int, exportable bool) *Segment {
	s := &Segment{Tensor: Tensor{gpu: g}}
	s.properties = allocationProperties{kind: allocationPinned, location: location{locationDevice, uint32(g.ordinal)}}
	if exportable {
		s.properties.handleTypes = handleTypeDescriptor
	}
	g.Do(func(cu.Current) error {
		return g.Call("cuMemGetAllocationGranularity", uintptr(unsafe.Pointer(&s.Granule)), uintptr(unsafe.Pointer(&s.properties)), 0)
	})
	size := int64(granules * s.Granule)
	g.Do(func(c cu.Current) (err error) {
		s.Start, err = c.Reserve(size)
		return err
	})
	g.atEnd(func(c cu.Current) error { return c.Unreserve(s.Start, size) })
	g.t.Cleanup(s.Unmap)
	return s
}

// Map backs so many more granules with new allocations.
func (s *Segment) Map(granules int) {
	g, size := s.gpu, uintptr(s.Granule)
	access := accessDescription{s.properties.location, accessReadWrite}
	for range granules {
		at := uintptr(s.Start) + uintptr(s.mapped)*size
		g.Do(func(c cu.Current) error {
			var backing cu.Backing
			if err := g.Call("cuMemCreate", uintptr(unsafe.Pointer(&backing)), size, uintptr(unsafe.Pointer(&s.properties)), 0); err != nil {
				return err
			}
			return errors.Join(g.Call("cuMemMap", at, size, 0, uintptr(backing), 0), c.ReleaseBacking(backing),
				g.Call("cuMemSetAccess", at, size, uintptr(unsafe.Pointer(&access)), 1))
		})
		s.mapped++
	}
}

// Unmap leaves only the addresses, as vLLM does when it sleeps.
func (s *Segment) Unmap() {
	for ; s.mapped > 0; s.mapped-- {
		s.gpu.Do(func(c cu.Current) error {
			return c.UnmapBacking(s.Start.Plus(int64((s.mapped-1)*s.Granule)), int64(s.Granule))
		})
	}
}

// At returns the memory from an offset on.
func (m Tensor) At(off int) Tensor { return Tensor{m.gpu, m.Start.Plus(int64(off))} }
