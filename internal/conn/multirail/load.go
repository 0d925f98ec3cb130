package multirail

import (
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// These bound the wait for a rail to answer a lane's SYN. The usual one allows for a SYN that is lost. But a rail that has
// never been tried may lead nowhere, and its lanes are missed on the others meanwhile.
const usualPatience, firstPatience = 1500 * time.Millisecond, 250 * time.Millisecond

// A Load is how many bulk lanes one link has on each rail, or is dialing there. Its set's lock guards it.
type Load struct {
	set   *Set
	lanes map[Rail]int
}

// NewLoad is for a link that has no bulk lanes yet.
func (s *Set) NewLoad() *Load { return &Load{s, make(map[Rail]int)} }

// candidates returns the rails that work, and those that are due another try.
func (l *Load) candidates(now time.Duration) (rails []*state) {
	needsSpares := !slices.ContainsFunc(l.set.rails, func(r *state) bool { return !r.spare && r.works() })
	for _, r := range l.set.rails {
		if (needsSpares || !r.spare) && r.isUp() && (!r.failed || now >= r.notBefore) {
			rails = append(rails, r)
		}
	}
	return rails
}

// Take chooses the rail for another lane, and how long it may take to answer. The caller must say whether the lane could be
// made, unless the link has ended.
func (l *Load) Take() (_ Rail, patience time.Duration, report func(made bool)) {
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	r, now := l.set.rails[0], clock.Now()
	if rails := l.candidates(now); len(rails) > 0 {
		r = slices.MinFunc(rails, func(a, b *state) int { return l.lanes[a.Rail] - l.lanes[b.Rail] })
	}
	trial := r.failed && now >= r.notBefore
	if trial {
		r.notBefore = now + maxPause // so that there is one at a time
	}
	patience = usualPatience
	if !r.worked && !r.failed {
		patience = firstPatience
	}
	l.lanes[r.Rail]++
	return r.Rail, patience, func(made bool) {
		l.set.mu.Lock()
		defer l.set.mu.Unlock()
		if !made {
			l.lanes[r.Rail]--
			r.unreachable(trial)
		} else if trial || !r.failed {
			r.worked, r.failed, r.pause, r.notBefore = true, false, 0, clock.Now()
		}
	}
}

// unreachable forgives the rail's stalls, since a dial shows this kind of fault well enough.
func (r *state) unreachable(trial bool) {
	if r.failed && !trial {
		return
	}
	limit := maxPauseUnproven
	if r.worked {
		limit = maxPause
	}
	r.pause = min(max(2*r.pause, firstPause), limit)
	r.failed, r.notBefore, r.rest = true, clock.Now()+r.pause, 0
}

// Lacks returns how many lanes would give every rail one, and each that works about as many as the others. But none lacks more
// than its share of the link's limit on bulk lanes, or the first rails to come back would leave the last no room.
func (l *Load) Lacks(limit int) (lanes int) {
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	level := 1
	for _, n := range l.lanes {
		level = max(level, min(n-1, limit/len(l.set.rails)))
	}
	for _, r := range l.candidates(clock.Now()) {
		if r.failed {
			lanes += max(1-l.lanes[r.Rail], 0)
		} else {
			lanes += max(level-l.lanes[r.Rail], 0)
		}
	}
	return lanes
}

// OverstaysSpare reports whether a spare rail has lanes, though a better one is in use again.
func (l *Load) OverstaysSpare() bool {
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	onSpare, onBetter := false, false
	for _, r := range l.set.rails {
		if l.lanes[r.Rail] > 0 {
			onSpare, onBetter = onSpare || r.spare, onBetter || (!r.spare && r.worked && !r.failed)
		}
	}
	return onSpare && onBetter
}
