package tagged

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/spin"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// This file decides whether callers or background goroutines poll the lanes. It
// affects only speed: a timer hands any lane that a caller has left awake back
// to the background.
//
// Putting a lane to sleep between two calls can cost more than a message, and
// so can a separate acknowledgement. So lanes stay awake for a caller that
// keeps calling again at once. If it stops, the other ranks wait for the timer,
// which is why this takes a long streak of such calls.

const (
	maxCallGap = 10 * time.Microsecond
	minStreak  = 128
	// With several lanes awake, all are put to sleep this often. Otherwise unused
	// ones would be polled for ever.
	sleepEvery = 256
	// maxPolled is how many lanes one waiter polls. The background polls the
	// others.
	maxPolled = 16
	// busyPolls lasts a few round trips of a small message.
	busyPolls = 128
	// maxPollersPerCore is the most ranks that poll on one core. With more,
	// waiting for the core takes longer than a wake-up.
	maxPollersPerCore = 8
)

type pollingPolicy struct {
	awake  endpointSet // the lanes that recent operations have used
	streak uint32      // how many calls in a row came within maxCallGap of the last

	leftAt   atomic.Int64 // when the last caller stopped polling, if that was recorded
	sleepers atomic.Int32 // how many waiters and callbacks depend on the background
	spins    spin.History
}

// An exitMode says how a caller leaves the lanes.
type exitMode struct {
	awake bool
	timed bool // it records the time
}

type endpointSet struct {
	count     int
	endpoints [maxPolled]*engine.Endpoint
}

func (s *endpointSet) all() []*engine.Endpoint { return s.endpoints[:s.count] }

func (s *endpointSet) add(endpoint *engine.Endpoint, limit int) bool {
	if slices.Contains(s.all(), endpoint) {
		return true
	}
	if s.count >= limit {
		return false
	}
	s.endpoints[s.count] = endpoint
	s.count++
	return true
}

func (s *endpointSet) replace(old, endpoint *engine.Endpoint) {
	if i := slices.Index(s.all(), old); i >= 0 {
		s.endpoints[i] = endpoint
	}
}

// include adds an operation's lanes to the awake set, if there is room. The
// last entry is kept for a waiter's own lane.
func (m *Matcher) include(op *Op) bool {
	if m.ranksPerCore > maxPollersPerCore {
		return false
	}
	if op.remote != nil {
		return m.awake.add(op.remote.endpoint, maxPolled-1)
	}
	for _, member := range op.comm.members {
		if !m.awake.add(m.remotes[member].endpoint, maxPolled-1) {
			return false
		}
	}
	return true
}

// enter counts a call towards the streak.
func (m *Matcher) enter() exitMode {
	m.streak++
	if m.leftAt.Load() != 0 && clock.Now()-time.Duration(m.leftAt.Swap(0)) > maxCallGap {
		m.streak = 0
	}
	if m.streak < minStreak {
		return exitMode{timed: true}
	}
	// Reading the clock is a large part of a message's cost. The golden ratio
	// samples one call in sixteen, without falling in step with a loop.
	return exitMode{awake: m.awake.count <= 1 || m.streak%sleepEvery != 0, timed: m.streak*0x9e3779b9>>28 == 0}
}

func (m *Matcher) recordExit(exit exitMode) {
	if exit.timed {
		m.leftAt.Store(int64(clock.Now()))
	}
}

// flushStart sends the frames that a start has queued, and releases the lock. A
// caller that is sure to poll next passes staying.
func (m *Matcher) flushStart(op *Op, staying bool) {
	r, exit := op.remote, exitMode{}
	due := r != nil && (op.Kind == Send || r.work.Load())
	if (due || op.active) && m.include(op) && due {
		exit.awake = staying
		if !staying {
			exit = m.enter()
		}
	}
	flushed := due && op.sentShort && !r.work.Load()
	var endpoint *engine.Endpoint
	if due {
		endpoint = r.endpoint
	}
	m.unlock()

	switch {
	case m.sleepers.Load() > 0:
		var own endpointSet
		if due {
			own.add(endpoint, 1)
		}
		m.handOff(&own)
	case exit.awake && flushed:
		endpoint.Watch()
	case exit.awake:
		endpoint.Push()
	case due:
		endpoint.Flush()
	}
	m.recordExit(exit)
}

// beginPolling decides how a waiter will leave the lanes.
func (m *Matcher) beginPolling(op *Op, staying bool) (exit exitMode) {
	exit.awake = m.include(op)
	if exit.awake && !staying {
		exit = m.enter()
	}
	return exit
}

// lanesToPoll follows beginPolling, and gives a waiter its lanes.
func (m *Matcher) lanesToPoll(op *Op, endpoints *endpointSet) {
	endpoints.count = copy(endpoints.endpoints[:], m.awake.all())
	if op.remote != nil {
		endpoints.add(op.remote.endpoint, maxPolled)
	}
}

// poll reports whether the waiter has its result. If not, it should park.
func (s *endpointSet) poll(ctx context.Context, w *waiter, ranksPerCore int, spins *spin.History) bool {
	if ranksPerCore > maxPollersPerCore {
		return false
	}
	spinner := spin.Spinner{Oversubscription: spin.NotOversubscribed, History: spins}
	defer spinner.Stop()
	polls := 1
	if ranksPerCore > 1 {
		spinner.Oversubscription = spin.Oversubscribed
	} else if s.count == 1 {
		polls = busyPolls
	}
	for {
		progressed := false
		for _, endpoint := range s.all() {
			moved, woke := endpoint.Poll(polls)
			if w.Ready.Load() {
				return true
			}
			progressed = progressed || moved
			if woke {
				spinner.Stop()
				runtime.Gosched() // waiting for another processor to steal it would take many times longer
			}
		}
		if ctx.Err() != nil || (!progressed && !spinner.Spin()) {
			return false
		}
		if progressed {
			spinner.Progress()
		}
	}
}

// pollOnce is for a caller that polls without waiting. It releases the lock
// meanwhile. A loop of such calls may leave Go no idle processor for the
// network poller, so it reads the lanes itself.
func (m *Matcher) pollOnce(op *Op) {
	var endpoints endpointSet
	m.beginPolling(op, true)
	m.lanesToPoll(op, &endpoints)
	m.unlock()
	for _, endpoint := range endpoints.all() {
		endpoint.Poll(1)
	}
	m.handOff(&endpoints)
	spin.Yield()
	m.mu.Lock()
}

// endPolling undoes beginPolling or enter.
func (m *Matcher) endPolling(endpoints *endpointSet, exit exitMode) {
	if !exit.awake || m.sleepers.Load() > 0 {
		m.handOff(endpoints)
	}
	m.recordExit(exit)
}

// handOff gives these lanes, and all that are awake, to the background.
func (m *Matcher) handOff(endpoints *endpointSet) {
	m.mu.Lock()
	awake := m.awake
	m.awake.count = 0
	m.unlock()
	for _, endpoint := range awake.all() {
		endpoint.Flush()
	}
	for _, endpoint := range endpoints.all() {
		if !slices.Contains(awake.all(), endpoint) {
			endpoint.Flush()
		}
	}
}
