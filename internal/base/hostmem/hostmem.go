// Package hostmem allocates memory off the Go heap.
package hostmem

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

var allocated atomic.Int64

// Allocated returns the bytes that have been allocated and not freed.
func Allocated() int64 { return allocated.Load() }

// Alloc returns size zeroed bytes, on huge pages where the kernel offers them.
func Alloc(size int) ([]byte, error) {
	if size == 0 {
		return []byte{}, nil
	}
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	preferHugePages(memory)
	allocated.Add(int64(size))
	return memory, nil
}

// Free gives back what Alloc returned.
func Free(memory []byte) error {
	if len(memory) == 0 {
		return nil
	}
	allocated.Add(-int64(len(memory)))
	return os.NewSyscallError("munmap", unix.Munmap(memory))
}

// Address returns where memory starts, for checking its alignment.
func Address(memory []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(memory))) }

// At returns the memory at an address that another language has given, if it is all mapped.
func At(address uintptr, size int) ([]byte, error) {
	if size == 0 {
		return []byte{}, nil
	}
	slack := address % uintptr(os.Getpagesize())
	if address == slack || size < 0 || size+int(slack) < 0 || address+uintptr(size) < address {
		return nil, errs.New(errs.ErrRange, "%d bytes at %#x cannot be memory", size, address)
	}
	pages := MappedAt(address-slack, size+int(slack))
	if err := unix.Msync(pages, unix.MS_ASYNC); err != nil { // which only checks the range
		return nil, errs.New(errs.ErrRange, "%d bytes at %#x are not all mapped in this process", size, address)
	}
	return pages[slack:], nil
}

// MappedAt is At for a caller that knows that the memory is mapped.
func MappedAt(address uintptr, size int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), size)
}
