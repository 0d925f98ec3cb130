package hostmem

import (
	"math/rand/v2"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Node returns the NUMA node that has most of some memory, whose pages are resident. It returns -1 if the memory is spread
// over several, or if the kernel will not say, as under Docker's default seccomp profile.
func Node(memory []byte) int {
	// The samples are random, since any stride could fall in step with interleaving.
	samples := min(16, 1+len(memory)/os.Getpagesize())
	counts := make(map[int32]int)
	for range samples {
		var node int32
		_, _, errno := unix.Syscall6(unix.SYS_GET_MEMPOLICY, uintptr(unsafe.Pointer(&node)), 0, 0,
			uintptr(unsafe.Pointer(&memory[rand.N(len(memory))])), unix.MPOL_F_NODE|unix.MPOL_F_ADDR, 0)
		if errno != 0 {
			break
		}
		counts[node]++
		if 8*counts[node] >= 7*samples {
			return int(node)
		}
	}
	return -1
}
