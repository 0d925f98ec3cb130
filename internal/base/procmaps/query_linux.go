package procmaps

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// procmapQuery is PROCMAP_QUERY, of Linux 6.11.
const procmapQuery = 0xc0686611

// query asks for one mapping, in a time that does not grow with their number.
func query(maps *os.File, address uint64) (m mapping, ok bool) {
	var q struct {
		size, _, address   uint64
		start, end, rights uint64
		_                  [56]byte
	}
	q.size, q.address = uint64(unsafe.Sizeof(q)), address
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, maps.Fd(), procmapQuery, uintptr(unsafe.Pointer(&q)))
	return mapping{q.start, q.end, accessOf(q.rights&1 != 0, q.rights&2 != 0)}, errno == 0
}
