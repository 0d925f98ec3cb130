// Package hostmem allocates memory off the Go heap.
package hostmem

import (
	"os"

	"golang.org/x/sys/unix"
)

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
	return memory, nil
}

// Free gives back what Alloc returned.
func Free(memory []byte) error {
	if len(memory) == 0 {
		return nil
	}
	return os.NewSyscallError("munmap", unix.Munmap(memory))
}
