package spin

import (
	"sync/atomic"
	"time"
)

// A spin that ends in work saves its worth, less the time that it took. One that does not loses all of that time.
const (
	// An answer has someone waiting for it, so it is worth two spins in vain.
	answerWorth = 2 * maxSpin
	// A request that may never come is worth about the delay of parking and waking.
	requestWorth = maxSpin / 2
	// Under a tight quota, either is worth only the CPU time of parking and waking.
	tightQuotaWorth = 30 * time.Microsecond
	// maxLoss is how far spins may fall behind before they stop.
	maxLoss = 8 * maxSpin
	// Those that have stopped share one trial spin in probeEvery, which is under 4% of a core for the whole process.
	// A few are saved up, so that one which always comes first does not take them all.
	probeEvery  = 4 * time.Millisecond
	savedProbes = 4
)

var probeDue atomic.Int64

// A History is how recent spins for one source of work have ended. The zero value allows spinning.
type History struct{ answers, requests loss }

// A loss is how much more recent spins have cost than saved. Of two updates at once, one may be dropped.
type loss struct{ atomic.Int64 }

func (l *loss) add(change time.Duration) {
	was := l.Load()
	if now := min(max(was+int64(change), 0), int64(maxLoss)); now != was {
		l.Store(now)
	}
}

func (s *Spinner) loss() *loss {
	if s.Speculative {
		return &s.History.requests
	}
	return &s.History.answers
}

// isWorthwhile reports whether to begin a spin.
func (s *Spinner) isWorthwhile(now time.Duration) bool {
	return s.History == nil || s.loss().Load() < int64(maxLoss) || takeProbe(now)
}

func takeProbe(now time.Duration) bool {
	due := probeDue.Load()
	if int64(now) < due {
		return false
	}
	every := time.Duration(float64(probeEvery) / min(quota(), 1))
	return probeDue.CompareAndSwap(due, max(due, int64(now-(savedProbes-1)*every))+int64(every))
}

// recordSuccess follows a spin that has ended in work.
func (s *Spinner) recordSuccess() {
	if s.History == nil || s.Oversubscription == Oversubscribed {
		return
	}
	worth := answerWorth
	if quotaIsTight.Load() {
		worth = tightQuotaWorth
	} else if s.Speculative {
		worth = requestWorth
	}
	s.loss().add(s.idle - worth)
}

// recordTimeout follows a spin that has reached maxSpin.
func (s *Spinner) recordTimeout() {
	if s.History != nil {
		s.loss().add(maxSpin)
	}
}
