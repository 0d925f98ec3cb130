package rails

import (
	"maps"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// This file remembers which pairs have failed, so that a peer's next link need not find out again.

const (
	// A pair that has failed is probed at once, and then after pauses that double from the first of these to the second.
	minProbePause, maxProbePause = time.Second, 16 * time.Second
	// A lane that lasts for stableAfter clears its pair's record. One that keeps failing sooner is left out for longer.
	stableAfter = 30 * time.Second
	// forgetAfter is how long failures outlast their link.
	forgetAfter = 10 * time.Minute
)

// A failure is the record of one pair.
type failure struct {
	cause   error // nil if it has worked since
	count   int
	retryAt time.Duration
}

func (f failure) again(cause error) failure {
	var pause time.Duration
	if f.count > 0 {
		pause = min(minProbePause<<min(f.count-1, 8), maxProbePause)
	}
	return failure{cause, f.count + 1, clock.Now() + pause}
}

// A history is what a peer's latest link left.
type history struct {
	failures map[pair]failure
	ended    time.Duration
}

func (t *opened) remember(peer string, failures map[pair]failure) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := clock.Now()
	maps.DeleteFunc(t.histories, func(id string, h history) bool { return id == peer || now-h.ended > forgetAfter })
	if len(failures) > 0 {
		t.histories[peer] = history{failures, now}
	}
}

func (t *opened) recall(peer string) map[pair]failure {
	t.mu.Lock()
	defer t.mu.Unlock()
	failures := make(map[pair]failure)
	maps.Copy(failures, t.histories[peer].failures)
	return failures
}
