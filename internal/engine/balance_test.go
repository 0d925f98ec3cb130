package engine

import (
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/transport"
)

func TestASlowRailTakesNoChunkThatWouldDelayATransfer(t *testing.T) {
	const chunk = 512 << 10
	k := &link{Attributes: transport.Attributes{Chunk: chunk}}
	laneOf := func(perChunk time.Duration) *lane {
		l := &lane{link: k, rail: &railRate{bytes: chunk, busy: float64(perChunk)}}
		l.state.Store(taken) // so that a wake-up only marks it
		k.balance.striped = append(k.balance.striped, l)
		return l
	}
	fast, slow, b := laneOf(time.Millisecond), laneOf(50*time.Millisecond), &k.balance
	want := func(l *lane, chunks int64, now time.Duration, admitted bool, what string) {
		t.Helper()
		if got, _ := b.admits(l, chunks*chunk, true, now); got != admitted {
			t.Fatalf("%s: admitted should be %v", what, admitted)
		}
	}
	want(slow, 100, 0, true, "early in a long transfer")
	want(fast, 1, 0, true, "the fast rail at the end")
	want(slow, 40, 0, false, "the slow rail near the end")
	if fast.state.Load()&pending == 0 {
		t.Fatal("the idle rail that was left the chunk has not been woken")
	}
	d := departure{cost: chunk}
	b.depart(fast.rail, d)
	b.end(fast.rail, d, false)
	if slow.state.Load()&pending == 0 {
		t.Fatal("the lane that declined has not been woken")
	}
	slow.state.Store(taken)
	want(slow, 40, 0, false, "the slow rail near the end")
	b.depart(fast.rail, departure{cost: chunk, staged: true})
	if slow.state.Load()&pending == 0 {
		t.Fatal("the lane that declined waits for a store's chunk to end")
	}
	want(slow, 1, time.Minute, true, "a rail that has long been idle")
	b.depart(slow.rail, d)
	want(slow, 100, time.Minute, false, "a second chunk before it has been measured again")
}
