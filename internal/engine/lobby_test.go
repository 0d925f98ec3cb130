package engine

import (
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestALobbyThatIsMovingTurnsNobodyOut(t *testing.T) {
	for _, passed := range []bool{false, true} {
		l, turnedOut := lobby{places: 2, stay: time.Hour}, false
		l.enter(func() { turnedOut = true })
		slow := l.guests.Front()
		slow.Value = guest{-2 * l.stay, slow.Value.(guest).turnOut}
		l.enter(nil)(passed)
		l.enter(nil)
		if entered := l.enter(nil) != nil; entered == passed || turnedOut == passed {
			t.Errorf("after a guest for which passed is %v, entered is %v and turnedOut is %v", passed, entered, turnedOut)
		}
	}
}

func TestTheQueueForALobbyIsBounded(t *testing.T) {
	l := lobby{places: 1, stay: time.Hour}
	leave, ctx := l.enter(nil), Context(t)
	places := make(chan func(bool))
	for range queuedPerPlace {
		go func() { places <- l.queue(ctx, nil) }()
	}
	Eventually(t, "the queue to fill", func() bool { return l.queued.Load() == queuedPerPlace })
	go func() { places <- l.queue(ctx, nil) }()
	if Await(t, places, "a refusal") != nil {
		t.Fatal("one too many got in")
	}
	for range queuedPerPlace {
		leave(true)
		leave = Await(t, places, "the next to get in")
	}
}
