package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/spin"
)

// This file keeps a large transfer from delaying small ones. They go first on a lane, but still need one of Go's
// processors and a core, of which the large one may have taken all.

const (
	// pauseEvery is how many bytes a driver moves between two looks at what else is waiting.
	pauseEvery = 128 << 10
	// throttleFor is how long spare stripes rest, once a small request has met a large one.
	throttleFor = time.Second
	// A spare stripe counts as at work for wideFor after its last pause.
	extraBusyFor = 5 * time.Millisecond
)

// fairness is a link's. If it has a stripe for each processor, all but the first are spare. They add a tenth to its
// speed, but leave a small request no processor.
type fairness struct {
	hasExtraLanes  bool
	extraBusyUntil atomic.Int64
	// These are guarded by the peer's lock.
	throttledUntil time.Duration
	unthrottleDue  bool // a timer will kick the stripes
}

// The next four are called under the peer's lock.

// noticeSmall is for a request of one chunk from either side, before it has a tag.
func (k *link) noticeSmall() {
	if !k.isIdle() {
		k.throttledUntil = clock.Now() + throttleFor
	}
}

func (k *link) isIdle() bool {
	return !slices.ContainsFunc(k.lanes, func(l *lane) bool { return l.queue.freeSlots != allSlots })
}

// passesForSmall reports whether a run may have the first lane, since it is in nobody's way there. That saves more in
// wake-ups than spare stripes would add.
func (k *link) passesForSmall(r *Request) bool {
	return k.hasExtraLanes && r.size <= int64(k.MaxInFlight) && !r.plan.HasStores() && !k.peer.hasBacklog() && k.isIdle() && clock.Now() >= k.throttledUntil
}

// throttled sees to it that a stripe which does is looked at again when its time is up.
func (l *lane) throttled() bool {
	if !l.extra {
		return false
	}
	k, left := l.link, l.link.throttledUntil-clock.Now()
	if left > 0 && !k.unthrottleDue {
		k.unthrottleDue = true
		time.AfterFunc(left, k.unthrottle)
	}
	return left > 0
}

func (k *link) unthrottle() {
	k.peer.mu.Lock()
	defer k.peer.mu.Unlock()
	k.unthrottleDue = false
	k.wakeAll()
}

// hasCore reports whether the lane's driver can expect a core to itself. If not, polling or yielding only takes time
// from the other stripes.
func (l *lane) hasCore() bool {
	return l.takesSmall || !l.link.hasExtraLanes || (!l.extra && int64(clock.Now()) >= l.link.extraBusyUntil.Load())
}

// pause follows a step that has moved something, and reports whether one was due.
func (l *lane) pause() bool {
	if l.moved-l.movedAtPause < pauseEvery || !l.takesBulk || l.link.RMA {
		return false
	}
	l.movedAtPause = l.moved
	if l.extra {
		l.link.extraBusyUntil.Store(int64(clock.Now() + extraBusyFor))
	}
	if l.hasCore() {
		spin.YieldCore()
	} else {
		l.link.lanes[0].poll() // Go looks at the network only on a processor that has nothing to run
	}
	return true
}

// replaceNetpoller is for a watcher that will be busy for long. It runs on the thread that was watching the network, and
// Go sends no other for 10 ms unless it has been woken for something.
func replaceNetpoller() { go func() {}() }
