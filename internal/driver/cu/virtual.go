package cu

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file has the calls of virtual memory management, in which cuMemMap backs reserved addresses with allocations.

const (
	handleTypeDescriptor = 1
	locationDevice       = 1
	accessRead           = 1
)

// A Backing is a reference to an allocation from cuMemCreate: a CUmemGenericAllocationHandle. While one is held the
// memory is not freed, even if it is unmapped, and no other allocation has the same value.
type Backing uint64

// An accessDescription is a CUmemAccessDesc.
type accessDescription struct {
	location location
	flags    uint32
}

// A location is a CUmemLocation.
type location struct {
	kind uint32 `c:"type"`
	id   int32
}

// RetainBacking returns what is mapped at an address. It fails for memory that is not from cuMemMap.
func (c Current) RetainBacking(at Address) (b Backing, err error) {
	err = c.driver.Call("cuMemRetainAllocationHandle", uintptr(unsafe.Pointer(&b)), uintptr(at))
	return b, err
}

// ReleaseBacking undoes RetainBacking.
func (c Current) ReleaseBacking(b Backing) error { return c.driver.Call("cuMemRelease", uintptr(b)) }

// ExportBacking returns a descriptor, which the caller closes. It fails unless cuMemCreate was asked to allow that.
func (c Current) ExportBacking(b Backing) (int, error) {
	var fd int32
	if err := c.driver.Call("cuMemExportToShareableHandle", uintptr(unsafe.Pointer(&fd)), uintptr(b), handleTypeDescriptor, 0); err != nil {
		return -1, err
	}
	unix.CloseOnExec(int(fd))
	return int(fd), nil
}

// Reserve returns addresses that nothing backs.
func (c Current) Reserve(size int64) (at Address, err error) {
	err = c.driver.Call("cuMemAddressReserve", uintptr(unsafe.Pointer(&at)), uintptr(size), 0, 0, 0)
	return at, err
}

// Unreserve undoes Reserve, once nothing is mapped there.
func (c Current) Unreserve(at Address, size int64) error {
	return c.driver.Call("cuMemAddressFree", uintptr(at), uintptr(size))
}

// MapBacking backs reserved addresses with the allocation that another process has exported. The mapping keeps that
// alive, so the caller may close the descriptor. If it fails, nothing is mapped.
func (c Current) MapBacking(at Address, size int64, fd int) error {
	var b Backing
	// The descriptor itself goes where the header has a pointer.
	if err := c.driver.Call("cuMemImportFromShareableHandle", uintptr(unsafe.Pointer(&b)), uintptr(fd), handleTypeDescriptor); err != nil {
		return err
	}
	if err := c.driver.Call("cuMemMap", uintptr(at), uintptr(size), 0, uintptr(b), 0); err != nil {
		return errors.Join(err, c.ReleaseBacking(b))
	}
	if err := c.ReleaseBacking(b); err != nil {
		return errors.Join(err, c.UnmapBacking(at, size))
	}
	return nil
}

// UnmapBacking undoes one MapBacking.
func (c Current) UnmapBacking(at Address, size int64) error {
	return c.driver.Call("cuMemUnmap", uintptr(at), uintptr(size))
}

// AllowReads lets a GPU read whole mappings. It fails if that GPU has no peer access to their memory.
func (c Current) AllowReads(at Address, size int64, ordinal int) error {
	access := accessDescription{location{locationDevice, int32(ordinal)}, accessRead}
	return c.driver.Call("cuMemSetAccess", uintptr(at), uintptr(size), uintptr(unsafe.Pointer(&access)), 1)
}
