package memcopy

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"testing"
	"weak"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAFaultHasAnAddressInThePageThatCausedIt(t *testing.T) {
	page := os.Getpagesize()
	memory := Must(unix.Mmap(-1, 0, 8*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(memory)) }()
	bad := memory[6*page:][:page]
	Check(t, unix.Mprotect(bad, unix.PROT_NONE))
	var copier Copier
	for _, size := range []int{1, 3, 7, 15, 31, 63, 64, 65, 1000, 5 * page} {
		for _, beyond := range []int{1, min(size, page)} {
			pieces, buffer := [][]byte{memory[:8], memory[6*page+beyond-size:][:size]}, make([]byte, 8+size)
			Warm(pieces)
			for _, mode := range []Mode{Cached, Streamed} {
				for _, err := range []error{copier.Gather(buffer, pieces, mode), copier.Scatter(pieces, buffer, mode)} {
					// An access that straddles two pages may be reported by its first byte.
					const widest = 32
					if fault, ok := errors.AsType[*Fault](err); !ok || fault.Address+widest-hostmem.Address(bad) >= uintptr(page+widest) {
						t.Errorf("%d bytes, %d of them in the page at %#x: %#v", size, beyond, hostmem.Address(bad), err)
					}
				}
			}
		}
	}
}

func TestACopierKeepsNoMemoryAliveAfterAFault(t *testing.T) {
	const size = 1 << 20
	bad := Must(unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bad)) }()
	copier, good := new(Copier), make([]byte, size)
	kept := weak.Make(&good[0])
	WantError(t, copier.Gather(good, [][]byte{bad}, Cached), syscall.EFAULT)
	runtime.GC()
	if kept.Value() != nil {
		t.Error("the destination is still reachable")
	}
	runtime.KeepAlive(copier)
}
