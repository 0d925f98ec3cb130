package spin

import (
	"math"
	"runtime"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestSpinnersNumberFewerThanProcessors(t *testing.T) {
	for _, processors := range []int{1, 2, 4} {
		withQuota(t, math.Inf(1), processors)
		bannedUntil.Store(0)
		all, admitted := make([]Spinner, 6), 0
		for i := range all {
			if all[i].Spin() {
				admitted++
			}
		}
		for i := range all {
			all[i].Stop()
		}
		if admitted != processors-1 || spinners.Load() != 0 {
			t.Errorf("with %d processors, %d spun and %d stayed admitted", processors, admitted, spinners.Load())
		}
	}
}

func TestASpinnerGivesUpWithoutProgress(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	countProcessors()
	for _, oversubscription := range []Oversubscription{Unknown, NotOversubscribed, Oversubscribed} {
		s := Spinner{Oversubscription: oversubscription}
		for polls := 0; s.Spin(); polls++ {
			if polls == 1e8 {
				t.Fatal("it spins for ever")
			}
		}
		if spinners.Load() != 0 {
			t.Fatal("it stayed admitted")
		}
	}
}

func TestOneSpinnerThatKnowsTheOversubscriptionMayHaveTheOnlyProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	countProcessors()
	for _, oversubscription := range []Oversubscription{NotOversubscribed, Oversubscribed} {
		bannedUntil.Store(0)
		first, second := Spinner{Oversubscription: oversubscription}, Spinner{Oversubscription: oversubscription}
		if !first.Spin() || second.Spin() {
			t.Errorf("with oversubscription %d, it is not just the first that spins", oversubscription)
		}
		first.Stop()
	}
}

func TestOnlyRepeatedLossesBanSpinning(t *testing.T) {
	const long = 2 * preempted
	defer func() { bannedUntil.Store(0); suspectUntil.Store(0) }()
	bannedUntil.Store(0)
	suspectUntil.Store(0)
	var s Spinner
	for _, yield := range []struct{ began, wantUntil time.Duration }{
		{100 * long, 0},
		{200 * long, 0},
		{202 * long, (203 + penalty) * long},
		{208 * long, (209 + penalty) * long}, // the first after a ban
	} {
		s.recordYield(yield.began, long)
		if time.Duration(bannedUntil.Load()) != yield.wantUntil {
			t.Fatalf("after a loss at %v, the ban lasts until %v", yield.began, time.Duration(bannedUntil.Load()))
		}
	}
}
