package rails

import (
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is for NICs whose queues are polled by a timer: see [nic.Info.Polled]. A few hundred idle lanes would take a
// core. So an idle lane dozes, which is to poll seldom, and a peer that sends on it rouses it by the control connection.

const (
	// A lane stays awake for awakeFor after an event or a rousing. Its peer counts on only rouseAfter of that.
	awakeFor, rouseAfter = 30 * time.Millisecond, 10 * time.Millisecond
	// dozePeriod bounds the delay of a frame whose rousing has come too early, or not at all.
	dozePeriod = 250 * time.Millisecond
)

// A dozer is the poller's, but for stirred.
type dozer struct {
	timer                      *time.Timer // nil unless the NIC is polled
	stirred                    atomic.Bool // by an event or a rousing, since the lane last slept
	awakeUntil, peerAwakeUntil time.Duration
}

func (d *dozer) start(wake chan<- struct{}) {
	d.timer = time.AfterFunc(dozePeriod, func() { signal(wake) })
}

func (d *dozer) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

// dozes reports whether the lane can sleep without its queues' timers. It has then set its own.
func (l *lane) dozes() bool {
	d := &l.doze
	if d.timer == nil {
		return false
	}
	now := clock.Now()
	if d.stirred.Swap(false) {
		d.awakeUntil = now + awakeFor
	}
	if now < d.awakeUntil || l.ringBusy() || (l.rma != nil && l.rma.busy()) {
		return false
	}
	d.timer.Reset(dozePeriod)
	return true
}

// rousePeer follows a post. A signal is an event for the peer, and so keeps it awake by itself.
func (l *lane) rousePeer(signalled bool) {
	d := &l.doze
	if d.timer == nil {
		return
	}
	now := clock.Now()
	if now >= d.peerAwakeUntil {
		l.link.rousing.Or(1 << l.pair.there)
		signal(l.link.statusDue)
	} else if !signalled {
		return
	}
	d.peerAwakeUntil = now + rouseAfter
}

func (k *link) rouse(nics wire.RailSet) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for l := range k.lanes {
		if nics.Has(l.pair.here) {
			l.doze.stirred.Store(true)
			signal(l.wake)
		}
	}
}
