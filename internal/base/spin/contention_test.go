package spin

import (
	"testing"
	"time"
)

func TestContentionTakesTwoLostTurnsAndEndsWithCalmOrTime(t *testing.T) {
	const turn = 3 * time.Millisecond
	var c contention
	now := time.Minute
	after := func(what string, pause, lost time.Duration, times int, want bool) {
		t.Helper()
		for range times {
			now += pause
			c.record(now, lost)
		}
		if c.lastsAt(now) != want {
			t.Fatalf("after %s, contended is %v", what, !want)
		}
	}
	after("lost turns that are far apart", time.Second, turn, 3, false)
	after("another soon", 25*turn, turn, 1, true)
	after("a few quick yields", time.Microsecond, 0, calmYields-1, true)
	after("one more", time.Microsecond, 0, 1, false)
	after("two lost turns", 25*turn, turn, 2, true)
	after("a long gap", contendedFor, 0, 1, false)
}
