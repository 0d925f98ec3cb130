//go:build !race && !purego

package memcopy

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// foursFrom is the size from which moves gain by being copied four at a time.
const foursFrom = 2 << 10

func hasKernels() bool { return cpu.X86.HasAVX2 }

// moveAllCached gives runs of like moves to moveFours, and the rest to moveCached. It does not search among small ones.
func moveAllCached(moves []move, count, ahead, meanSize int) {
	done := 0
	for at := 0; at < count && meanSize >= foursFrom/2; {
		alike := countAlike(moves[at:count]) &^ 3
		if alike == 0 {
			at++
			continue
		}
		if done < at {
			moveCached(&moves[done], at-done, ahead)
		}
		moveFours(&moves[at], alike)
		at += alike
		done = at
	}
	if done < count {
		moveCached(&moves[done], count-done, ahead)
	}
}

// countAlike counts the first moves that have one size, and fill whole lines of their destinations.
func countAlike(moves []move) (count int) {
	size := moves[0].n
	if size < foursFrom || size >= longMove || size%64 != 0 {
		return 0
	}
	for count < len(moves) && moves[count].n == size && uintptr(unsafe.Pointer(moves[count].dst))%64 == 0 {
		count++
	}
	return count
}

//go:noescape
func moveFours(moves *move, count int)
