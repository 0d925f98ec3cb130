package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/spin"
)

// This file keeps a bulk transfer from delaying small ones. They go first on a lane, but still need one of Go's
// processors and a core, of which the bulk one may have taken all.

const (
	// pauseEvery is how many bytes a poller moves between two looks at what else is waiting.
	pauseEvery = 128 << 10
	// throttleFor is how long extra lanes send nothing, once a small request has met a bulk one.
	throttleFor = time.Second
	// An extra lane counts as busy for extraBusyFor after its last pause.
	extraBusyFor = 5 * time.Millisecond
)

// fairness is part of a link. If that has a bulk lane for each processor, all but the first are extra. They add a tenth
// to its speed, but leave a small request no processor.
type fairness struct {
	hasExtraLanes bool
	busyLanes     atomic.Int32 // that have a chunk in flight. It is kept only if there are extra lanes
	// These two are on the clock.
	extraBusyUntil, throttledUntil atomic.Int64
	unthrottleDue                  atomic.Bool // a timer will wake the lanes
}

// isExtra takes a lane and those before it. The first bulk lane of each TCP rail is not extra.
func (k *link) isExtra(l *lane, earlier []*lane) bool {
	return k.hasExtraLanes && len(earlier) > 1 && slices.ContainsFunc(earlier[1:], func(other *lane) bool { return other.rail == l.rail })
}

// carriesBulk reports whether either agent's large transfers may be on the lane.
func (l *lane) carriesBulk() bool {
	return !l.takesSmall || len(l.link.lanes()) == 1 || l.link.StripeAbove > 0
}

// noticeSmall is for a request of one chunk from either side, before it has a slot.
func (k *link) noticeSmall() {
	if k.busyLanes.Load() > 0 {
		k.throttledUntil.Store(int64(clock.Now() + throttleFor))
	}
}

func (k *link) throttleLeft() time.Duration {
	return time.Duration(k.throttledUntil.Load()) - clock.Now()
}

// mayUseFirstLane reports whether a transfer that is too large to be small may go as a small one all the same. On an idle
// link it delays nobody, and saves more in wake-ups than extra lanes would add. The caller holds the peer's lock.
func (k *link) mayUseFirstLane(r *Request) bool {
	return k.hasExtraLanes && !k.Multirail && r.size <= int64(k.MaxInFlight) && !r.plan.HasStores() && k.busyLanes.Load() == 0 && k.throttleLeft() <= 0 &&
		!k.peer.stillNotifying() && !slices.ContainsFunc(k.lanes(), func(l *lane) bool { return !l.queue.isEmpty() })
}

// throttled reports whether the lane may not claim bulk chunks now. If so, it sets a timer to wake the lane when it may.
func (l *lane) throttled() bool {
	if !l.extra {
		return false
	}
	k, left := l.link, l.link.throttleLeft()
	if left > 0 && k.unthrottleDue.CompareAndSwap(false, true) {
		time.AfterFunc(left, func() {
			k.unthrottleDue.Store(false)
			k.wakeAll()
		})
	}
	return left > 0
}

// hasCore reports whether the lane's poller can expect a core to itself. If not, polling or yielding only takes time
// from the other bulk lanes.
func (l *lane) hasCore() bool {
	return l.takesSmall || !l.link.hasExtraLanes || (!l.extra && int64(clock.Now()) >= l.link.extraBusyUntil.Load())
}

// pause follows a step that has moved something, and reports whether one was due.
func (l *lane) pause() bool {
	if l.moved-l.movedAtPause < pauseEvery || !l.carriesBulk() || l.link.RMA {
		return false
	}
	l.movedAtPause = l.moved
	if l.extra {
		l.link.extraBusyUntil.Store(int64(clock.Now() + extraBusyFor))
	}
	if l.hasCore() {
		spin.YieldCore()
	} else {
		l.link.first.poll() // Go looks at the network only on a processor that has nothing to run
	}
	return true
}

// replaceNetpoller is for a transport's goroutine that will be busy for long. It runs on the thread that was watching
// the network, and Go sends no other for 10 ms unless it has been woken for something.
func replaceNetpoller() { go func() {}() }
