//go:build (amd64 || arm64) && !race && !purego

package reduce

import (
	"errors"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestTheKernelsTakeEveryWholeVectorInBoundedBatches(t *testing.T) {
	if !hasKernels() {
		Lacks(t, "AVX2 and F16C", errors.ErrUnsupported)
	}
	memory := make([]byte, 1<<20+40)
	if done := combineVectors(Float32, Sum, memory, memory, memory); done != 1<<20+32 {
		t.Errorf("the kernels take %d of %d bytes", done, len(memory))
	}
	if done := combineBatch(Float32, Sum, memory, memory, memory); done > 256<<10 {
		t.Errorf("one batch takes %d bytes", done)
	}
}
