package completion

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestALateWaiterKeepsItsOwnResult(t *testing.T) {
	var waiters Waiters[int]
	polling, parked := waiters.Add(), waiters.Add()
	wake := parked.Park()
	done, _ := waiters.Done()
	if polling.Ready.Load() || !waiters.Signal(1) {
		t.Fatal("the result came early, or woke nobody")
	}
	next := waiters.Add()
	if next.Ready.Load() || waiters.Signal(2) {
		t.Fatal("the next result came early, or woke someone")
	}
	Await(t, wake, "the parked waiter")
	Await(t, done, "the channel")
	if polling.Park() != nil || polling.Take() != 1 || parked.Take() != 1 || next.Take() != 2 {
		t.Fatal("a waiter has another's result")
	}
}

func TestOneWaiterAtATimeAllocatesNothing(t *testing.T) {
	var waiters Waiters[int]
	allocations := testing.AllocsPerRun(10, func() {
		w := waiters.Add()
		wake := w.Park()
		waiters.Signal(1)
		<-wake
		w.Take()
	})
	if allocations != 0 {
		t.Fatalf("got %v allocations", allocations)
	}
}
