// Package spin decides when polling is better than parking.
//
// Parking and waking cost tens of microseconds, so it pays to poll for an answer that is about to
// come. It does harm when the poller takes the core, or the Go processor, from whoever would
// produce that answer. Three rules prevent this: spinners number fewer than GOMAXPROCS, they offer
// their core to the kernel between polls, and they stop while the kernel runs other threads on it.
//
// It also wastes a core when nothing comes soon. So a spinner with a History spins only while recent
// spins have saved more than they cost, and a CPU quota lowers both their number and what a spin is worth.
package spin

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/cgroup"
	"github.com/ferry-xfer/ferry/internal/base/clock"
)

const (
	// maxSpin must exceed the time that a parked peer takes to wake. Otherwise each side would
	// park just before the other answers, on every exchange.
	maxSpin = 150 * time.Microsecond
	// yieldAfter is how long a spinner polls before it starts to offer its core.
	yieldAfter = 20 * time.Microsecond
	// A yield that takes longer than switched has run another thread. One such is a passing
	// disturbance, even a long one like a garbage collection. Several in a row, or two long ones close together, mean that
	// the core is shared. Parking is then better, not least because the kernel moves a thread to an idle core as it wakes it.
	switched    = 5 * time.Microsecond
	maxSwitches = 3
	preempted   = 500 * time.Microsecond
	// Spinning then stops for penalty times the time lost, which bounds that loss to a fifth.
	penalty    = 4
	maxPenalty = 20 * time.Millisecond
	// Reading the clock takes longer than a poll of shared memory, so most polls skip it.
	pollsPerClockRead = 16
	// maxYields is how often an oversubscribed spinner lets the others run, before it parks.
	maxYields = 32
)

var (
	spinners     atomic.Int32
	maxSpinners  atomic.Int32
	switches     atomic.Int32
	suspectUntil atomic.Int64
	bannedUntil  atomic.Int64
)

// Oversubscription is what is known of the processes that a spinner waits for. If anything is, it may spin on Go's
// only processor too, and yields that to other goroutines as it yields its core.
type Oversubscription uint8

// The degrees of oversubscription.
const (
	Unknown Oversubscription = iota
	// NotOversubscribed means that each has a core. A thread that runs briefly on this one is then a peer, and no reason to
	// stop spinning: the kernel moves it away only if both stay runnable.
	NotOversubscribed
	// Oversubscribed means that a few share each core. A turn for each costs far less than parking and waking each.
	Oversubscribed
)

// A Spinner paces one polling loop. The zero value is ready; call Stop when the loop ends.
type Spinner struct {
	Oversubscription Oversubscription
	// History, if not nil, stops spins that have not been paying.
	History *History
	// Speculative says that the wait is for a new request, and not for something that is under way.
	Speculative bool

	admitted  bool
	polls     uint          // since there was progress
	idleSince time.Duration // zero until the clock is first read
	idle      time.Duration // at the latest reading
}

// Spin follows a poll that found nothing, and reports whether to poll again.
func (s *Spinner) Spin() bool {
	s.polls++
	if s.Oversubscription == Oversubscribed {
		return s.yieldOnce()
	}
	return (s.admitted && s.polls%pollsPerClockRead != 0) || s.checkClock()
}

func (s *Spinner) yieldOnce() bool {
	if s.polls > maxYields || (!s.admitted && !s.admit()) {
		s.quit()
		return false
	}
	s.yieldProcessor()
	yieldCore()
	return true
}

func (s *Spinner) checkClock() bool {
	now := clock.Now()
	if !s.mayContinue(now) {
		return false
	}
	if s.idle >= yieldAfter {
		s.yieldProcessor()
		s.offerCore(now)
	}
	return true
}

func (s *Spinner) mayContinue(now time.Duration) bool {
	if now < time.Duration(bannedUntil.Load()) || (!s.admitted && !s.admit()) || (s.idleSince == 0 && !s.isWorthwhile(now)) {
		s.quit()
		return false
	}
	if s.idleSince == 0 {
		s.idleSince = now
	}
	s.idle = now - s.idleSince
	if s.idle >= maxSpin {
		s.recordTimeout()
		s.quit()
		countProcessors()
		return false
	}
	return true
}

// yieldProcessor lets other goroutines run, if the spinner has the only processor.
func (s *Spinner) yieldProcessor() {
	if s.Oversubscription != Unknown {
		Yield()
	}
}

func (s *Spinner) offerCore(now time.Duration) {
	yieldCore()
	s.recordYield(now, clock.Now()-now)
}

// recordYield follows a yield that began at the given time.
func (s *Spinner) recordYield(began, lost time.Duration) {
	ban := min(penalty*lost, maxPenalty)
	switch {
	case lost < switched || (s.Oversubscription == NotOversubscribed && lost <= preempted):
		switches.Store(0)
	case lost > preempted && began > time.Duration(suspectUntil.Swap(int64(began+lost+2*ban))):
	case switches.Add(1) > maxSwitches || lost > preempted:
		switches.Store(0)
		bannedUntil.Store(int64(began + lost + ban))
	}
}

// Progress follows a poll that found work, and restarts the spinner's time limit.
func (s *Spinner) Progress() {
	if s.polls != 0 {
		s.recordSuccess()
		s.polls, s.idleSince, s.idle = 0, 0, 0
	}
}

// Stop gives up the spinner's admission. A spin that it cuts short counts as having ended in work.
func (s *Spinner) Stop() {
	s.Progress()
	s.quit()
}

func (s *Spinner) quit() {
	if s.admitted {
		spinners.Add(-1)
	}
	s.admitted, s.polls, s.idleSince, s.idle = false, 0, 0, 0
}

func (s *Spinner) admit() bool {
	count := spinners.Add(1)
	s.admitted = count <= maxSpinners.Load() || (count == 1 && s.Oversubscription != Unknown)
	if !s.admitted {
		spinners.Add(-1)
		countProcessors()
	}
	return s.admitted
}

// Yield lets other goroutines run, if there is no other processor for them to run on.
func Yield() {
	if maxSpinners.Load() > 0 {
		return
	}
	countProcessors()
	if maxSpinners.Load() == 0 {
		runtime.Gosched()
	}
}

// tightQuota is the least, in cores, that has room for a spinner beside the work. Go never lowers GOMAXPROCS below it.
const tightQuota = 2

var (
	// quota is the CPU time that the process's control group allows, in cores.
	quota = sync.OnceValue(func() float64 { return cgroup.Cores(os.DirFS("/")) })
	// quotaIsTight says that the quota is tight, so that time spent spinning is taken from the work.
	quotaIsTight atomic.Bool
)

// countProcessors takes a lock in the scheduler, so it runs only when the caller is about to park.
func countProcessors() {
	cores := quota()
	quotaIsTight.Store(cores < tightQuota)
	maxSpinners.Store(int32(min(float64(runtime.GOMAXPROCS(0)), max(cores, tightQuota))) - 1)
}
