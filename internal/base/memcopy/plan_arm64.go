//go:build !race && !purego

package memcopy

// hasKernels is true because NEON is not optional.
func hasKernels() bool { return true }

func moveAllCached(moves []move, count, ahead, _ int) { moveCached(&moves[0], count, ahead) }
