//go:build (amd64 || arm64) && !race && !purego

package reduce

import (
	"runtime"

	"golang.org/x/sys/cpu"
)

const (
	// vectorSize is the bytes in a register of AVX2, or in two of NEON. The kernels take whole ones.
	vectorSize = 32
	// maxBatch bounds the bytes of one call to a kernel, which cannot be preempted.
	maxBatch = 256 << 10
)

// hasKernels is always true on arm64, where NEON is not optional.
func hasKernels() bool { return runtime.GOARCH == "arm64" || (cpu.X86.HasAVX2 && cpu.X86.HasF16C) }

// combineVectors combines as much of the front of the slices as the kernels can.
func combineVectors(t Type, op Op, dst, a, b []byte) (done int) {
	if !hasKernels() {
		return 0
	}
	for len(dst)-done >= vectorSize {
		done += combineBatch(t, op, dst[done:], a[done:], b[done:])
	}
	return done
}

// combineBatch stays a function because its stack check lets the scheduler in
// between batches.
//
//go:noinline
func combineBatch(t Type, op Op, dst, a, b []byte) (done int) {
	size := min(len(dst), maxBatch) &^ (vectorSize - 1)
	runKernel(t, op, &dst[0], &a[0], &b[0], size)
	return size
}

// runKernel picks the kernel itself, since a table of Go funcs would make the slices escape.
//
//go:noescape
func runKernel(t Type, op Op, dst, a, b *byte, size int)
