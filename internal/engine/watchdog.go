package engine

import (
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn"
)

// This file sends heartbeats, and decides when a link is suspect and when a peer is lost.

const (
	// The shorter of the two agents' timeouts is cut into ticks: ticksPerTimeout up to conn.MaxBaseTimeout, and then more.
	ticksPerTimeout, maxTicksPerTimeout = conn.TicksPerTimeout, 60

	ticksPerPing = 2
	// A bulk lane's pings show only that it works, so they are fewer.
	ticksPerBulkPing = 4 * ticksPerPing
	// A peer that has been silent for suspectTicks is dialed again. After an outage a new connection works at once,
	// while TCP's back-off can keep an old one silent for as long again.
	suspectTicks = 3 * ticksPerPing
	// A peer is lost after the timeout and graceTicks. Silence counts from the last heartbeat, and a new connection takes
	// time, so with less grace an outage that is shorter than the timeout could lose the peer.
	graceTicks = ticksPerPing + 3
)

// tick is the same on both sides.
func (p *Peer) tick() time.Duration {
	timeout := min(p.agent.config.PeerTimeout, p.id.PeerTimeout)
	return max(min(timeout, conn.MaxBaseTimeout)/ticksPerTimeout, timeout/maxTicksPerTimeout)
}

// A watchdog is guarded by its peer's lock.
type watchdog struct {
	timer      *time.Timer
	tick, last time.Duration
	ticks      int
	heard      bool          // the peer has answered on a connection that is not a lane
	silence    time.Duration // on every connection
	unlinked   time.Duration // how long there has been no link
}

func (p *Peer) startWatchdog(s *session) {
	w := &s.watchdog
	w.tick, w.last = p.tick(), clock.Now()
	w.timer = time.AfterFunc(w.tick, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if s.ctx.Err() == nil {
			p.watchdogTick(s)
			w.timer.Reset(w.tick)
		}
	})
}

func (p *Peer) stopWatchdog() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if timer := p.session.Load().watchdog.timer; timer != nil {
		timer.Stop()
	}
}

// markHeard counts a handshake as a sign of life.
func (p *Peer) markHeard() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.session.Load().watchdog.heard = true
}

// watchdogTick is one tick.
func (p *Peer) watchdogTick(s *session) {
	w, now, timeout := &s.watchdog, clock.Now(), p.agent.config.PeerTimeout
	// A late tick counts for little, so that a process that was itself frozen does not blame its peers when it wakes.
	elapsed := min(now-w.last, 2*w.tick)
	w.last, w.ticks, w.silence, w.unlinked = now, w.ticks+1, w.silence+elapsed, w.unlinked+elapsed
	k := p.link
	if k != nil && !k.dead.Load() {
		w.unlinked = 0
		w.heard = k.updateSilence(elapsed, w.silence < suspectTicks*w.tick) || w.heard
		k.ping(w.ticks)
	}
	if w.heard {
		w.heard, w.silence = false, 0
	}
	switch silent := w.silence >= timeout+graceTicks*w.tick; {
	case p.isSelf():
	case silent && w.silence-w.unlinked >= suspectTicks*w.tick: // a link that broke later did so because of the silence
		p.endSession(errs.New(errs.ErrPeerLost, "it has been silent for %v", timeout))
	case silent || w.unlinked >= 2*timeout:
		p.endSession(errs.New(errs.ErrPeerLost, "the connection broke, and was not made again in time: %w", s.breakCause))
	case w.unlinked > 0 || !k.Resumable:
	case k.longestSilence >= 3*timeout: // no new link could be made beside it, and its copies must not wait for ever
		k.abort(fmt.Errorf("one of its lanes has been silent for %v", 3*timeout))
	default:
		k.suspect = k.railLost || k.cannotAddPairs() || k.longestSilence >= ticksPerTimeout*w.tick || w.silence >= suspectTicks*w.tick
		p.startRedialing()
	}
}

// updateSilence reports whether anything has come since the last tick. A lane's silence counts only while others are heard.
func (k *link) updateSilence(elapsed time.Duration, othersLive bool) (heard bool) {
	heard, k.longestSilence = k.confirmStamp(), 0
	for _, l := range k.lanes() {
		if l.heard.Swap(false) {
			heard, l.silence = true, 0
		} else if othersLive {
			l.silence += elapsed
		}
		k.longestSilence = max(k.longestSilence, l.silence)
	}
	return heard
}

func (k *link) ping(ticks int) {
	for i, l := range k.lanes() {
		if ticks%ticksPerBulkPing == 0 || (i == 0 && ticks%ticksPerPing == 0) {
			l.out.queueControl(controlPing)
		}
	}
}
