package cu

import (
	"errors"
	"unsafe"
)

// An Address is in the one space that a process's host memory and devices share.
type Address uintptr

// Plus returns the address n bytes on.
func (a Address) Plus(n int64) Address { return a + Address(n) }

// AddressOf returns where host memory starts.
func AddressOf(memory []byte) Address { return Address(unsafe.Pointer(unsafe.SliceData(memory))) }

// A MemoryType is a CUmemorytype, or zero for memory that the driver does not know.
type MemoryType uint32

// The types of memory.
const (
	HostMemory   MemoryType = 1 // page-locked
	DeviceMemory MemoryType = 2
)

// These are the same for allocating host memory and for locking it.
const (
	hostPortable  = 1
	hostDeviceMap = 2
)

const (
	attributeMemoryType    = 2
	attributeDevicePointer = 3
	attributeManaged       = 8
	attributeOrdinal       = 9
	attributeLegacyIPC     = 10
	attributeRangeStart    = 11
	attributeRangeSize     = 12
)

// An Allocation is what an address lies in.
type Allocation struct {
	Type    MemoryType
	Ordinal int
	// Start and Size may cover addresses that are only reserved: see [Current.Mapping].
	Start Address
	Size  int64
	// Plain says that it came from cuMemAlloc, and not from a pool or from cuMemMap.
	Plain bool
	// Managed says that the driver moves its pages between the host and devices.
	Managed bool
}

// Holds reports whether n bytes lie in the allocation's range.
func (a Allocation) Holds(at Address, n int64) bool {
	return at >= a.Start && int64(at-a.Start) <= a.Size-n
}

// Find needs no context. An address that the driver does not know is no error.
func (d *Driver) Find(at Address) (Allocation, error) {
	attributes := [...]uint32{attributeMemoryType, attributeOrdinal, attributeRangeStart, attributeRangeSize, attributeLegacyIPC, attributeManaged}
	// Each answer has a word to itself, however narrow. CUDA runs only on little-endian hosts.
	var answers [len(attributes)]uint64
	var pointers [len(attributes)]*uint64
	for i := range pointers {
		pointers[i] = &answers[i]
	}
	err := d.Call("cuPointerGetAttributes", uintptr(len(attributes)), uintptr(unsafe.Pointer(&attributes)), uintptr(unsafe.Pointer(&pointers)), uintptr(at))
	if result := ResultOf(err); result == InvalidValue || result == InvalidContext {
		return Allocation{}, nil
	}
	return Allocation{MemoryType(answers[0]), int(int32(answers[1])), Address(answers[2]), int64(answers[3]), answers[4] != 0, answers[5] != 0}, err
}

// Mapping returns the range of device memory that backs an address.
func (c Current) Mapping(at Address) (start Address, size int64, err error) {
	err = c.driver.Call("cuMemGetAddressRange_v2", uintptr(unsafe.Pointer(&start)), uintptr(unsafe.Pointer(&size)), uintptr(at))
	return start, size, err
}

// CheckReach returns nil if kernels may use the address as it is.
func (c Current) CheckReach(at Address) error {
	var seen Address
	err := c.driver.Call("cuPointerGetAttribute", uintptr(unsafe.Pointer(&seen)), attributeDevicePointer, uintptr(at))
	if err == nil && seen != at {
		return errors.New("the GPU sees the memory at another address")
	}
	return err
}

// Alloc returns device memory, which is not zeroed. The size is positive.
func (c Current) Alloc(size int64) (at Address, err error) {
	err = c.driver.Call("cuMemAlloc_v2", uintptr(unsafe.Pointer(&at)), uintptr(size))
	return at, err
}

// Free undoes Alloc.
func (c Current) Free(at Address) error { return c.driver.Call("cuMemFree_v2", uintptr(at)) }

// AllocHost returns page-locked memory, which every device reaches at its own address.
func (c Current) AllocHost(size int) ([]byte, error) {
	var start *byte
	if err := c.driver.Call("cuMemHostAlloc", uintptr(unsafe.Pointer(&start)), uintptr(size), hostPortable|hostDeviceMap); err != nil {
		return nil, err
	}
	return unsafe.Slice(start, size), nil
}

// FreeHost undoes AllocHost.
func (c Current) FreeHost(memory []byte) error {
	return c.driver.Call("cuMemFreeHost", uintptr(AddressOf(memory)))
}

// Lock page-locks host memory for every device, for as long as this context lasts. The caller keeps it alive.
func (c Current) Lock(at Address, size int64) error {
	return c.driver.Call("cuMemHostRegister_v2", uintptr(at), uintptr(size), hostPortable|hostDeviceMap)
}

// Unlock undoes Lock.
func (c Current) Unlock(at Address) error { return c.driver.Call("cuMemHostUnregister", uintptr(at)) }
