package hostmem

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// At returns the memory at an address that another language has given, if it is all mapped.
func At(address uintptr, size int) ([]byte, error) {
	if size == 0 {
		return []byte{}, nil
	}
	slack := address % uintptr(os.Getpagesize())
	if address == slack || size < 0 || size+int(slack) < 0 || address+uintptr(size) < address {
		return nil, errs.New(errs.ErrRange, "%d bytes at %#x cannot be memory", size, address)
	}
	page := address - slack
	pages := unsafe.Slice(*(**byte)(unsafe.Pointer(&page)), size+int(slack))
	if err := unix.Msync(pages, unix.MS_ASYNC); err != nil { // which only checks the range
		return nil, errs.New(errs.ErrRange, "%d bytes at %#x are not all mapped in this process", size, address)
	}
	return pages[slack:], nil
}
