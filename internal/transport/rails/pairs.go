package rails

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// This file is a link's [transport.Pairer].

const (
	// Transfers wait for a new lane for patience, or for crossedPatience if it spans subnets. Its set-up then goes on
	// without them.
	patience, crossedPatience = time.Second, 100 * time.Millisecond
	// maxReasons is how many failed pairs an error names.
	maxReasons = 3
)

var errSlowProbe = errors.New("the peer's NIC has sent nothing yet")

func (k *link) Rails() []transport.Pair { return k.agentRails }

func (k *link) has(p pair) bool {
	return p.here >= 0 && p.here < len(k.here) && p.there >= 0 && p.there < len(k.there)
}

func (k *link) pairOf(here, there int) pair {
	return pair{here - k.firstRail, there - k.theirs.FirstRail}
}

func (k *link) State(here, there int) transport.PairState {
	k.mu.Lock()
	defer k.mu.Unlock()
	p := k.pairOf(here, there)
	state := k.state(p)
	if state == transport.PairDown && k.failures[p].cause != nil && k.usable(p) {
		k.probeAgain(p)
	}
	return state
}

func (k *link) usable(p pair) bool {
	return k.has(p) && !k.downHere.Has(p.here) && !k.downThere.Has(p.there)
}

func (k *link) state(p pair) transport.PairState {
	switch s := k.slots[p.firstLane()]; {
	case !k.usable(p) || k.failures[p].cause != nil:
		return transport.PairDown
	case s == nil || (!s.running && !s.made):
		return transport.PairUntried
	case s.claimed:
		return transport.PairUp
	case s.made || clock.Now() < s.pendingUntil:
		return transport.PairPending
	}
	return transport.PairDown
}

// probeAgain is driven by State, so that a pair which no transfer would use costs nothing.
func (k *link) probeAgain(p pair) {
	s, wait := k.slot(p.firstLane()), k.failures[p].retryAt-clock.Now()
	if wait <= 0 {
		k.begin(p.firstLane())
	} else if !s.timerSet {
		s.timerSet = true
		time.AfterFunc(wait, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			s.timerSet = false
			k.notify()
		})
	}
}

func (k *link) Want(here, there int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p := k.pairOf(here, there); k.state(p) == transport.PairUntried {
		k.begin(p.firstLane())
	}
}

// allowTime says for how long a set-up that is beginning is pending.
func (k *link) allowTime(id laneID, s *slot) {
	wait := patience
	if isCrossed(id.pair(), k.here, k.there) {
		wait = crossedPatience
	}
	s.pendingUntil = clock.Now() + wait
	time.AfterFunc(wait, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if s.running {
			k.ask()
			k.notify()
		}
	})
}

// Stalled is for a control connection whose interface has failed, while the lanes work.
func (k *link) Stalled() bool {
	askedAt := time.Duration(k.askedAt.Load())
	return askedAt != 0 && clock.Now()-askedAt > patience
}

func (k *link) Watch(add func(transport.Lane, transport.RMAQueue) bool, changed func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.add, k.changed = add, changed
	k.active.Go(k.handOver)
}

// notify is called under mu.
func (k *link) notify() {
	if k.changed != nil {
		k.active.Go(k.changed)
	}
}

// handOver gives the engine the lanes that are ready. The caller holds the link's guard.
func (k *link) handOver() {
	k.mu.Lock()
	add, lanes := k.add, k.unclaimed
	if add == nil {
		k.mu.Unlock()
		return
	}
	k.unclaimed = nil
	k.mu.Unlock()
	for _, l := range lanes {
		taken := add(l, l.rmaQueue())
		k.mu.Lock()
		l.slot.claimed = taken
		if taken {
			k.notify()
		} else {
			k.unclaimed = append(k.unclaimed, l)
		}
		k.mu.Unlock()
	}
}

func (k *link) ResetQueues(cause error) {
	k.mu.Lock()
	k.revoked = true
	lanes := slices.DeleteFunc(slices.Collect(maps.Keys(k.lanes)), func(l *lane) bool { return !l.connected || l.rma == nil })
	k.mu.Unlock()
	for _, l := range lanes {
		l.rma.Reset(cause)
	}
}

// blame records that a lane's NICs have failed it, unless that only follows from the peer's closing the link.
func (k *link) blame(l *lane, cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ctx.Err() != nil {
		return
	}
	f := k.failures[l.pair]
	if clock.Now()-l.made >= stableAfter {
		f = failure{}
	}
	k.failures[l.pair] = f.again(cause)
}

func (k *link) Missing() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	pairs := slices.Clone(k.rails)
	for id := range k.slots {
		if p := id.pair(); !slices.Contains(pairs, p) && !isCrossed(p, k.here, k.there) {
			pairs = append(pairs, p)
		}
	}
	slices.SortFunc(pairs[len(k.rails):], func(p, q pair) int { return cmp.Or(p.here-q.here, p.there-q.there) })
	return cmp.Or(k.explain(pairs), k.lackedQueue)
}

// explain says why those of the pairs are down that are. The caller holds mu.
func (k *link) explain(pairs []pair) (reasons error) {
	pairs = slices.DeleteFunc(slices.Clone(pairs), func(p pair) bool { return k.state(p) != transport.PairDown })
	for _, p := range pairs[:min(len(pairs), maxReasons)] {
		reasons = errs.Also(reasons, cmp.Or(k.portError(p), k.failures[p].cause, k.about(p, errSlowProbe)))
	}
	if more := len(pairs) - maxReasons; more > 0 {
		reasons = fmt.Errorf("%w; and %d more pairs of NICs", reasons, more)
	}
	return reasons
}
