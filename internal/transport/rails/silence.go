package rails

import (
	"fmt"
	"sync/atomic"
	"time"
)

// This file fails a lane whose NIC has stopped completing its work. A reliable connection would retry for about 4 s, and
// some of libfabric's providers for ever.

// A lane fails after silentChecks checks in a row with no completion. That leaves a NIC time to send a lost packet again.
const silencePeriod, silentChecks = 200 * time.Millisecond, 5

var errSilent = fmt.Errorf("the NIC has completed nothing for %v", silentChecks*silencePeriod)

// A silenceCheck is the poller's, but for due. Its timer runs only while the NIC has work.
type silenceCheck struct {
	timer      *time.Timer // nil until the engine has the lane
	due        atomic.Bool
	armed      bool
	progressed bool
	strikes    int
	answers    uint32 // the link's count at the last check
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
	busy := l.outstanding > 0 || l.rx.creditPending || l.tx.posted != l.tx.written || (l.rma != nil && l.rma.busy())
	answers := l.link.answers.Load()
	if s.progressed || !busy {
		s.strikes = 0
	} else {
		// Where operations complete only while the peer polls, a peer that is frozen is as silent as a NIC that is dead.
		if !l.manual || answers != s.answers {
			s.strikes++
		}
		if l.manual {
			l.link.ask()
		}
		// A write to the ring tells a slow RMA queue from a dead rail.
		l.rx.creditPending = l.rx.creditPending || l.outstanding == 0
	}
	s.armed, s.progressed, s.answers = false, false, answers
	if s.strikes == silentChecks {
		l.failRail(errSilent)
	} else if busy {
		s.arm()
	}
}
