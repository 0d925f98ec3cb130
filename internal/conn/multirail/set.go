package multirail

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// A rail that cannot be dialed is tried again after firstPause, and then twice as long each time. One that has never worked
	// is probably no rail at all.
	firstPause, maxPause, maxPauseUnproven = time.Second, 8 * time.Second, 5 * time.Minute
	// A rail that can be dialed and then stalls, as one with a wrong MTU does, rests four times as long each time.
	maxRest = 5 * time.Minute
	// forgiveAfter is how long a rail must work for its stalls to be forgotten.
	forgiveAfter = time.Minute
)

// A Set is the rails to one peer. It outlasts the links, each of which has a [Load].
type Set struct {
	mu    sync.Mutex
	rails []*state
}

type state struct {
	pair
	worked, failed bool // ever, and at its latest use
	notBefore      time.Duration
	pause, rest    time.Duration // the latest of each
}

// Update returns the set for a new connection, or nil if there is only one rail. It keeps what old, which may be nil, has
// learnt, and also its rails that have worked: an interface that is down may have lost its address for the time.
func Update(old *Set, host []netwatch.Interface, here, there wire.Interfaces, dialed netip.AddrPort) *Set {
	s := new(Set)
	for _, p := range pairUp(host, here, there, dialed) {
		s.rails = append(s.rails, &state{pair: p})
	}
	if len(s.rails) == 0 {
		return nil
	}
	if old != nil {
		s.inherit(old)
	}
	if len(s.rails) == 1 {
		return nil
	}
	s.rails[0].worked = true
	return s
}

func (s *Set) inherit(old *Set) {
	old.mu.Lock()
	defer old.mu.Unlock()
	for _, r := range old.rails {
		if same := s.find(r.Rail); same != nil {
			fresh := same.pair
			*same = *r
			same.pair = fresh
		} else if r.worked && len(s.rails) < wire.MaxAddresses {
			s.rails = append(s.rails, new(*r))
		}
	}
}

func (s *Set) find(rail Rail) *state {
	if i := slices.IndexFunc(s.rails, func(r *state) bool { return r.Rail == rail }); i >= 0 {
		return s.rails[i]
	}
	return nil
}

// Len returns how many rails there are.
func (s *Set) Len() int { return len(s.rails) }

// Megabits returns the speed of all the rails, or zero if that of any is not known.
func (s *Set) Megabits() (sum int) {
	for _, r := range s.rails {
		if r.megabits == 0 && !r.spare {
			return 0
		}
		sum += r.megabits
	}
	return sum
}

// findInterface is a variable for tests.
var findInterface = netwatch.Find

func (r *state) isUp() bool { return findInterface(r.Here).Up }

func (r *state) works() bool { return !r.failed && r.isUp() }

// HasWorkingRail reports whether any rail is up and has not failed. A nil set has none.
func (s *Set) HasWorkingRail() bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.rails, (*state).works)
}

// ByPreference returns every rail, in the order in which a redial should try them. A nil set has none.
func (s *Set) ByPreference() (rails []Rail) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var ranks [3][]Rail
	for _, r := range s.rails {
		rank := 0
		if !r.works() {
			rank = 2
		} else if r.spare {
			rank = 1
		}
		ranks[rank] = append(ranks[rank], r.Rail)
	}
	return slices.Concat(ranks[:]...)
}

// Blame says that a lane on the rail has stalled. A nil set ignores it.
func (s *Set) Blame(rail Rail) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r, now := s.find(rail), clock.Now()
	if r == nil || r.failed {
		return
	}
	if now > r.notBefore+forgiveAfter {
		r.rest = 0
	}
	r.rest = min(max(4*r.rest, firstPause), maxRest)
	r.failed, r.notBefore = true, now+r.rest
}
