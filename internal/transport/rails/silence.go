package rails

import (
	"fmt"
	"sync/atomic"
	"time"
)

// This file fails a lane whose NIC has stopped completing its work. A reliable connection would retry for about 4 s, and
// some of libfabric's providers for ever. A network may route a lane's two queues differently, so the RMA queue can also
// be silent alone.

// A lane fails after silentChecks checks in a row with no completion. That leaves a NIC time to send a lost packet again.
const silencePeriod, silentChecks = 200 * time.Millisecond, 5

// An RMA queue is reset after silentRMAChecks, in each of which the rings' queue has completed something.
const silentRMAChecks = 2 * silentChecks

var (
	errSilent    = fmt.Errorf("the NIC has completed nothing for %v", silentChecks*silencePeriod)
	errSilentRMA = fmt.Errorf("the RMA queue has completed nothing for %v", silentRMAChecks*silencePeriod)
)

// A silenceCheck is the poller's, but for due. Its timer runs only while the NIC has work.
type silenceCheck struct {
	timer   *time.Timer // nil until the engine has the lane
	due     atomic.Bool
	armed   bool
	answers uint32 // the link's count at the last check

	progressed, rmaProgressed bool // since the last check
	strikes, rmaStrikes       int
	rmaWasReset               bool // for its silence, and it has completed nothing since
}

func (s *silenceCheck) start(wake chan<- struct{}) {
	s.armed = true
	s.timer = time.AfterFunc(silencePeriod, func() {
		s.due.Store(true)
		signal(wake)
	})
}

func (s *silenceCheck) arm() {
	if !s.armed && s.timer != nil {
		s.armed = true
		s.timer.Reset(silencePeriod)
	}
}

func (s *silenceCheck) stop() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

func (l *lane) checkSilence() {
	s := &l.silence
	s.due.Store(false)
	rmaBusy := l.rma != nil && l.rma.busy()
	busy := rmaBusy || l.ringBusy()
	railSilent, rmaSilent := busy && !s.progressed && !s.rmaProgressed, rmaBusy && !s.rmaProgressed
	// Where operations complete only while the peer polls, a peer that is frozen is as silent as a NIC that is dead.
	answers := l.link.answers.Load()
	peerRuns := !l.manual || answers != s.answers
	if l.manual && (railSilent || rmaSilent) {
		l.link.ask()
	}
	if rmaSilent && l.outstanding == 0 {
		l.rx.creditPending = true // a write to the ring shows whether the rail works
	}
	s.strikes = countStrike(s.strikes, railSilent, peerRuns)
	s.rmaStrikes = countStrike(s.rmaStrikes, rmaSilent, peerRuns && s.progressed)
	s.rmaWasReset = s.rmaWasReset && !s.rmaProgressed
	s.armed, s.progressed, s.rmaProgressed, s.answers = false, false, false, answers

	switch {
	case s.strikes == silentChecks:
		l.failRail(errSilent)
	case s.rmaStrikes == silentRMAChecks && s.rmaWasReset:
		l.failRail(errSilentRMA)
	case s.rmaStrikes == silentRMAChecks: // its chunks go through the ring, and a new queue may take another route
		s.rmaStrikes, s.rmaWasReset = 0, true
		l.rma.Reset(errSilentRMA)
	}
	if busy && l.err == nil {
		s.arm()
	}
}

func countStrike(strikes int, silent, counts bool) int {
	switch {
	case !silent:
		return 0
	case counts:
		return strikes + 1
	}
	return strikes
}
