package engine

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/conn/multirail"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// This file watches a TCP link that has several rails. If one of them dies, the link's dialer replaces the link, which
// fences the old connections as any redial does. The link stays in use until then, so a false alarm costs only a handshake.
// The acceptor may know of no address to dial, so its pings name the lane that it has found dead.

const (
	// The lanes are looked at so often, while there is something to wait for and while there is not.
	busyCheck, idleCheck = 200 * time.Millisecond, 500 * time.Millisecond
	// A lane has stalled after so many of TCP's timeouts, and so long a silence.
	stallTimeouts, stallTime = 2, time.Second
	// idleProbe is the silence after which an idle link's first lane is pinged, however long the peer timeout is.
	idleProbe = time.Second
	// minCarried is more than the pings between two checks.
	minCarried = 4 << 10
)

// failover is part of a link.
type failover struct {
	// A lane goes by its dialer's port. These are one that each end has found dead, or zero.
	deadHere, deadThere atomic.Uint32

	checkDue chan struct{}
	rails    *multirail.Set  // the dialer's
	load     *multirail.Load // likewise
	// railLost says that the link should be replaced. It is guarded by the peer's lock.
	railLost bool
}

// laneHealth is part of a lane, and is guarded by the peer's lock.
type laneHealth struct {
	health    transport.Health
	carriedAt time.Duration // when it last carried more than pings, or zero
	wasUp     bool          // its interface
}

// planFailover is part of making a link.
func (k *link) planFailover(made conn.Link) {
	if made.Rails != nil {
		k.peer.rails = made.Rails
	}
	if k.Multirail {
		k.rails, k.load, k.checkDue = made.Rails, made.Load, make(chan struct{}, 1)
	}
}

// watchRails runs until the link stops.
func (k *link) watchRails() {
	defer netwatch.Watch(k.checkSoon)()
	timer := time.NewTimer(busyCheck)
	defer timer.Stop()
	for {
		select {
		case <-k.ctx.Done():
			return
		case <-k.checkDue:
		case <-timer.C:
		}
		netwatch.Interfaces() // which may ask the kernel, and so comes before the lock
		every := k.checkRails()
		timer.Reset(every - clock.Now()%every) // all links then share one wake-up, which is most of an idle one's cost
	}
}

func (k *link) checkSoon() {
	select {
	case k.checkDue <- struct{}{}:
	default:
	}
}

// receiveDeadLane takes the argument of a ping.
func (k *link) receiveDeadLane(port uint32) {
	if k.rails != nil && k.deadThere.Swap(port) != port {
		k.checkSoon()
	}
}

// checkRails returns how often to check.
func (k *link) checkRails() (next time.Duration) {
	p, dead := k.peer, uint32(0)
	p.mu.Lock()
	defer p.mu.Unlock()
	next = idleCheck
	if k.dead.Load() {
		return next
	}
	for _, l := range k.lanes() {
		l.updateHealth()
	}
	for _, l := range k.lanes() {
		here, there := l.transport.(transport.Routed).Ends()
		health, port := l.health, k.dialersPort(here, there)
		up := netwatch.Find(here.Addr()).Up
		if (p.hasStalled(health) && !l.railCarriesData()) || (l.wasUp && !up) || port == k.deadThere.Load() {
			dead = port
			k.rails.Blame(multirail.Rail{Here: here.Addr(), There: there})
		}
		l.wasUp = l.wasUp || up
		// The kernel notices a silence only while it has something to send.
		if (p.activeCount > 0 && health.Quiet >= busyCheck) || (l == k.first && health.Quiet >= idleProbe) {
			l.out.queueControl(controlPing)
		}
		if p.activeCount > 0 || health.Timeouts > 0 {
			next = busyCheck
		}
	}
	if k.rails != nil {
		k.railLost = dead != 0 || k.load.OverstaysSpare()
		k.suspect = k.suspect || k.railLost
		p.startRedialing()
		k.growOnRails()
	} else if k.deadHere.Swap(dead) != dead || dead != 0 {
		k.ping(0)
	}
	return next
}

func (l *lane) updateHealth() {
	health := l.transport.(transport.Routed).Health()
	if health.Carried >= l.health.Carried+minCarried {
		l.carriedAt = clock.Now() - health.Quiet
	}
	l.health = health
}

// railCarriesData shows that a silent lane is only behind others in a long queue. Pings do not count, since they pass
// where full packets are dropped.
func (l *lane) railCarriesData() bool {
	return slices.ContainsFunc(l.link.lanes(), func(other *lane) bool {
		return other.rail == l.rail && other.carriedAt != 0 && clock.Now()-other.carriedAt < stallTime
	})
}

func (k *link) dialersPort(here, there netip.AddrPort) uint32 {
	if k.rails != nil {
		return uint32(here.Port())
	}
	return uint32(there.Port())
}

// hasStalled waits twice as long for each further link that has broken under a transfer that got no further. On a network so
// congested that it looks dead, false alarms then end long before [MaxBreaks].
func (p *Peer) hasStalled(health transport.Health) bool {
	if health.Timeouts < stallTimeouts {
		return false
	}
	breaks := int32(0)
	for e := p.active.First(); e != nil; e = e.Next() {
		e.Value.mu.Lock()
		breaks = max(breaks, e.Value.breaks)
		e.Value.mu.Unlock()
	}
	return health.Quiet >= stallTime<<max(breaks-1, 0)
}

// growOnRails gives lanes to the rails that have come back, and makes up for those that could not be dialed.
func (k *link) growOnRails() {
	switch {
	case !k.grown || k.railLost:
	case k.peer.activeCount > 0:
		k.grow(1 + int(k.bulkLanes.Load()))
	default:
		k.grow(0)
	}
}
