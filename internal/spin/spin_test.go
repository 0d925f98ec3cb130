package spin

import (
	"runtime"
	"testing"

	"github.com/ferry-xfer/ferry/internal/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestSpinnersNumberFewerThanProcessors(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, processors := range []int{1, 2, 4} {
		runtime.GOMAXPROCS(processors)
		countProcessors()
		bannedUntil.Store(0)
		crowd, admitted := make([]Spinner, 6), 0
		for i := range crowd {
			if crowd[i].Spin() {
				admitted++
			}
		}
		for i := range crowd {
			crowd[i].Stop()
		}
		if admitted != processors-1 || spinners.Load() != 0 {
			t.Errorf("with %d processors, %d spun and %d kept their place", processors, admitted, spinners.Load())
		}
	}
}

func TestASpinnerGivesUpWithoutProgress(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	countProcessors()
	var s Spinner
	for polls := 0; s.Spin(); polls++ {
		if polls == 1e8 {
			t.Fatal("it spins for ever")
		}
	}
	if spinners.Load() != 0 {
		t.Fatal("it kept its place")
	}
}
