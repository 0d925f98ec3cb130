package hostmem

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const mapsPath = "/proc/self/maps"

// scanFrom is the least size that is worth reading the list of all mappings for, which takes a millisecond under PyTorch.
const scanFrom = 1 << 20

// IsReadOnly reports whether all of memory is known to be mapped for reading and not for writing. It knows nothing
// without /proc, nor before Linux 6.11 of less than 1 MiB.
func IsReadOnly(memory []byte) bool {
	if len(memory) == 0 {
		return false
	}
	start := uint64(Address(memory))
	end := start + uint64(len(memory))
	readOnly, err := queryReadOnly(start, end)
	if err != nil && len(memory) >= scanFrom {
		return scanReadOnly(start, end)
	}
	return readOnly
}

// procmapQuery is the start of the kernel's struct procmap_query.
type procmapQuery struct{ size, queryFlags, address, start, end, flags uint64 }

const (
	procmapQueryRequest = 0xc0686611 // PROCMAP_QUERY
	mappingReadable     = 1
	mappingWritable     = 2
)

func queryReadOnly(start, end uint64) (bool, error) {
	fd, err := unix.Open(mapsPath, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd) //nolint:errcheck // only read
	for start < end {
		q := procmapQuery{size: uint64(unsafe.Sizeof(procmapQuery{})), address: start}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), procmapQueryRequest, uintptr(unsafe.Pointer(&q))); errno != 0 {
			return false, errno
		}
		if q.flags&(mappingReadable|mappingWritable) != mappingReadable {
			return false, nil
		}
		start = q.end
	}
	return true, nil
}

func scanReadOnly(start, end uint64) bool {
	maps, err := os.Open(mapsPath)
	if err != nil {
		return false
	}
	defer maps.Close() //nolint:errcheck // only read
	for lines := bufio.NewScanner(maps); start < end && lines.Scan(); {
		var from, to uint64
		var access string
		if _, err := fmt.Sscanf(lines.Text(), "%x-%x %s", &from, &to, &access); err != nil || to <= start {
			continue
		}
		if from > start || !strings.HasPrefix(access, "r-") {
			return false
		}
		start = to
	}
	return start >= end
}
