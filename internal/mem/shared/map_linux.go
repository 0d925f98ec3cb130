package shared

import (
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// Each mapping, a process's own or another's, costs an entry in its table of mappings and some descriptors. Running
	// out of those, or of addresses, would fail much else.
	maxMappings           = 1 << 14
	descriptorsPerMapping = 8 // of the process's limit, which with the mapping references that it grants leaves it half
	maxMappedBytes        = 1 << 45
)

var (
	pageSize = os.Getpagesize()
	// hugeSize is what one page of page table covers.
	hugeSize = pageSize / 8 * pageSize
)

var mapped struct {
	sync.Mutex
	count, bytes int64
}

func reserve(size int64) error {
	var descriptors unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors); err != nil {
		return os.NewSyscallError("getrlimit", err)
	}
	mapped.Lock()
	defer mapped.Unlock()
	if mapped.count >= int64(min(descriptors.Cur/descriptorsPerMapping, maxMappings)) {
		return fmt.Errorf("this process has %d regions mapped, and may have one for every %d of its descriptors (ulimit -n), up to %d",
			mapped.count, descriptorsPerMapping, maxMappings)
	}
	if size > maxMappedBytes-mapped.bytes {
		return fmt.Errorf("this process may have only %d bytes of regions mapped", int64(maxMappedBytes))
	}
	mapped.count, mapped.bytes = mapped.count+1, mapped.bytes+size
	return nil
}

func unreserve(size int64) {
	mapped.Lock()
	defer mapped.Unlock()
	mapped.count, mapped.bytes = mapped.count-1, mapped.bytes-size
}

// mapFile starts the mapping on a huge page's boundary, or it could have none.
func mapFile(fd int, size int64, protection int) (_ []byte, err error) {
	if err := reserve(size); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			unreserve(size)
		}
	}()
	huge, length := uintptr(hugeSize), uintptr(size+int64(pageSize)-1)&^uintptr(pageSize-1)
	room, err := unix.MmapPtr(-1, 0, nil, length+huge, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	before := -uintptr(room) & (huge - 1)
	start, err := unix.MmapPtr(fd, 0, unsafe.Add(room, before), length, protection, unix.MAP_SHARED|unix.MAP_FIXED)
	if err != nil {
		_ = unix.MunmapPtr(room, length+huge)
		return nil, os.NewSyscallError("mmap", err)
	}
	// Any of this that is refused only wastes addresses, or leaves the pages small.
	_ = unix.MunmapPtr(room, before)
	_ = unix.MunmapPtr(unsafe.Add(start, length), huge-before)
	memory := unsafe.Slice((*byte)(start), size)
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
	return memory, nil
}

func unmapFile(memory []byte) error {
	defer unreserve(int64(len(memory)))
	return os.NewSyscallError("munmap", unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(memory)), uintptr(len(memory))))
}
