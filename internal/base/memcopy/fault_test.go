package memcopy

import (
	"runtime"
	"syscall"
	"testing"
	"weak"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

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
