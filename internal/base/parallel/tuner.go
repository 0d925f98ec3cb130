package parallel

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// baseThreads is how many a job may have unmeasured. Fewer leave the memory of any large host partly idle.
	baseThreads = 8
	// Each rate is measured over one window, after a warm-up in which helpers start or leave.
	warmUp = 100 * time.Microsecond
	window = 300 * time.Microsecond
	// A search that has turned rests, so that trials that fail take under 2% of the time.
	rest = 25 * time.Millisecond
)

// A tuner runs a search on the progress of long jobs. What it finds serves all later ones.
type tuner struct {
	threads atomic.Int32 // for all jobs together

	mu        sync.Mutex
	search    search
	restUntil time.Duration
	measuring bool
	since     time.Duration // when the warm-up or the window began, or zero
	done      int64         // at that time
}

func newTuner() *tuner {
	t := &tuner{search: newSearch(baseThreads)}
	t.threads.Store(baseThreads)
	return t
}

// observe takes the bytes that a run has done, if it is the only one and has work for all the threads.
func (t *tuner) observe(now time.Duration, done int64, cores int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch elapsed := now - t.since; {
	case now < t.restUntil:
	case t.since == 0:
		t.since, t.measuring = now, false
	case !t.measuring && elapsed >= warmUp:
		t.since, t.done, t.measuring = now, done, true
	case t.measuring && elapsed >= window:
		t.since, t.measuring = now, false
		if !t.search.record(float64(done-t.done)/elapsed.Seconds(), cores) {
			t.since, t.restUntil = 0, now+rest
		}
		t.threads.Store(int32(t.search.threads()))
	}
}

// interrupt drops a trial, since rates can be compared only within one run that has the memory to itself.
func (t *tuner) interrupt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.since, t.search.trial = 0, 0
	t.threads.Store(int32(t.search.settled))
}
