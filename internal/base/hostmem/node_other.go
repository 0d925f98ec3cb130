//go:build !linux

package hostmem

// Node returns -1, since only Linux says on which NUMA node memory is.
func Node([]byte) int { return -1 }
