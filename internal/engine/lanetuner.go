package engine

import (
	"sync"
	"time"
)

// This file finds how many bulk lanes a link gains from. It measures their rate, tries twice as many, and keeps those only
// if the rate rises.

const (
	// A sample lasts for at least so much busy time, so many round trips, and so many chunks for each lane.
	sampleTime       = 100 * time.Millisecond
	sampleRoundTrips = 8
	sampleChunks     = 8
	// minGain is what the added lanes must add to the rate, as a part of what as many of the others carried.
	minGain = 0.25
	// A trial that fails is followed by firstRest samples without one, and each further one by restFactor times as many. The
	// link may only have been busy with other traffic.
	firstRest, restFactor = 32, 4
)

// A delivery is a chunk that has succeeded.
type delivery struct {
	size, lanes int           // the lanes are those in use
	began       time.Duration // when its transfer did
	now         time.Duration
	roundTrip   time.Duration // or zero if it is not measured
}

// A laneTuner is part of a link that can grow. Any lane or worker adds to it.
type laneTuner struct {
	mu         sync.Mutex
	want, most int
	latest     time.Duration // delivery
	sample     sample
	// warm says that a sample has passed since the lanes changed. The first is not used, since new lanes start slowly.
	warm           bool
	base           sample // what the trial that is under way must beat, or zero
	rest, nextRest int
}

// A sample counts only the time in which a transfer was under way, so it may span many.
type sample struct {
	lanes, chunks int
	bytes         int64
	busy          time.Duration
}

func (s sample) rate() float64 { return float64(s.bytes) / s.busy.Seconds() }

func (s sample) beats(base sample) bool {
	return s.rate() >= base.rate()*(1+minGain*float64(s.lanes-base.lanes)/float64(base.lanes))
}

func newLaneTuner(first, most int) *laneTuner {
	return &laneTuner{want: first, most: most, nextRest: firstRest}
}

func (t *laneTuner) wanted() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.want
}

// add reports whether the number of lanes that is wanted has changed.
func (t *laneTuner) add(d delivery) (changed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.sample
	if d.lanes != s.lanes {
		*s, t.warm = sample{lanes: d.lanes}, false
	}
	s.chunks, s.bytes = s.chunks+1, s.bytes+int64(d.size)
	s.busy += max(d.now-max(t.latest, d.began), 0)
	t.latest = max(t.latest, d.now)
	if s.busy < max(sampleTime, sampleRoundTrips*d.roundTrip) || s.chunks < sampleChunks*s.lanes {
		return false
	}
	whole, usable := *s, t.warm && s.lanes == t.want
	*s, t.warm = sample{lanes: d.lanes}, true
	if !usable {
		return false
	}
	t.want = t.choose(whole)
	return t.want != whole.lanes
}

// choose returns how many lanes should follow a sample.
func (t *laneTuner) choose(s sample) int {
	base := t.base
	t.base = sample{}
	switch {
	case base.lanes != 0 && !s.beats(base):
		t.rest, t.nextRest = t.nextRest, t.nextRest*restFactor
		return base.lanes
	case t.rest > 0:
		t.rest--
	case s.lanes < t.most:
		t.base = s
		return min(2*s.lanes, t.most)
	}
	return s.lanes
}
