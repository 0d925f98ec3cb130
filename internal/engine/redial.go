package engine

import (
	"context"
	"errors"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file dials a peer again: for a new link while its session lasts, and for a new session once it is lost. A link
// that is only suspect stays in use until the next is ready.

// startRedialing is called under the peer's lock. A side that knows no address waits for the other to dial.
func (p *Peer) startRedialing() {
	if s := p.session.Load(); !s.dialing && s.id != "" && p.redialAt != nil && p.needsLink() {
		s.dialing = true
		s.dialers.Go(func() { p.redial(s) })
	}
}

func (p *Peer) needsLink() bool { return p.err == nil && (p.link == nil || p.link.suspect) }

func (p *Peer) redial(s *session) {
	timeout := p.agent.conns.BaseTimeout()
	longestPause := min(conn.MaxRetryPause, timeout/ticksPerTimeout)
	// An attempt that is stuck on one bad connection must leave time for another. But the path may only be slow.
	pause, allowed := conn.MinRetryPause, timeout/4
	if !p.target().Reached {
		clock.Sleep(s.ctx, longestPause) // the side that has dialed before goes first
	}
	for ; p.keepsDialing(s); pause = min(2*pause, longestPause) {
		ctx, cancel := context.WithTimeout(s.ctx, allowed)
		err := p.dial(ctx)
		if deadline, _ := ctx.Deadline(); !time.Now().Before(deadline) {
			allowed = min(2*allowed, timeout)
		}
		cancel()
		p.mu.Lock()
		if errors.Is(err, conn.ErrInstanceGone) && p.link == nil {
			// Formatted, not wrapped: a lost peer must not also look like a denied credential.
			p.endSession(errs.New(errs.ErrPeerLost, "the connection broke (%w), and %s", s.breakCause, err.Error()))
		}
		p.mu.Unlock()
		if err != nil {
			conn.SleepBetween(s.ctx, pause/2, pause)
		}
	}
}

func (p *Peer) keepsDialing(s *session) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.dialing = p.needsLink()
	return s.dialing
}

// target returns where to dial the peer, or nil.
func (p *Peer) target() *conn.Target {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.redialAt == nil:
		return nil
	case p.redialAt.Reached:
		return p.redialAt.Over(p.rails)
	}
	return p.redialAt.SeenFrom(p.dialedFrom)
}

// updateTarget keeps the best way to the peer that is known.
func (p *Peer) updateTarget(t *conn.Target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.Replaces(p.redialAt) {
		p.redialAt = t
		p.startRedialing()
	}
}

const (
	// minLostTime lets a program that has seen Done closed read Err before the peer can come back.
	minLostTime = 100 * time.Millisecond
	// A lost peer is dialed for maxReconnectTime, with pauses of a sixteenth of the time since the loss, up to maxReconnectPause.
	maxReconnectPause = 10 * time.Second
	maxReconnectTime  = 24 * time.Hour
)

// lostPeers are kept so that one which comes back is the same peer, with the same handles. The agent's lock guards them.
type lostPeers struct {
	byInstance map[wire.InstanceID]*Peer
	byAge      queue.Of[*Peer]
}

// A lostEntry is a peer's entry in lostPeers.
type lostEntry struct {
	entry       queue.Entry[*Peer]
	since       time.Duration
	stopDialing context.CancelFunc
}

// rememberLost is called under mu, as a session goes.
func (a *Agent) rememberLost(p *Peer) {
	if !p.canHaveNewSession() {
		return
	}
	if len(a.lost.byInstance) >= a.config.Limits.Peers {
		a.lost.remove(a.lost.byAge.First().Value)
	}
	a.lost.byInstance[p.id.Instance], p.lost.since = p, clock.Now()
	a.lost.byAge.Push(&p.lost.entry, p)
	if p.target() != nil {
		ctx, cancel := context.WithTimeout(a.ctx, maxReconnectTime)
		p.lost.stopDialing = cancel
		a.tasks.Go(func() {
			defer cancel()
			p.reconnect(ctx)
		})
	}
}

func (s *lostPeers) remove(p *Peer) {
	delete(s.byInstance, p.id.Instance)
	p.lost.entry.Leave()
	if p.lost.stopDialing != nil {
		p.lost.stopDialing()
		p.lost.stopDialing = nil
	}
}

func (a *Agent) forgetLost(p *Peer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.lost.byInstance[p.id.Instance] == p {
		a.lost.remove(p)
	}
}

// MayReturn reports whether the peer is live, or is lost and may come back.
func (p *Peer) MayReturn() bool {
	a := p.agent
	a.mu.Lock()
	defer a.mu.Unlock()
	return (a.peers[p.id.Instance] == p || a.lost.byInstance[p.id.Instance] == p) && p.canHaveNewSession()
}

// canHaveNewSession reports whether the peer is worth keeping once it is lost.
func (p *Peer) canHaveNewSession() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.final && p.handler == nil && !p.isSelf()
}

// forgetSession follows a handshake in which the other agent knew of no session with this one. It has then closed this
// peer, though its goodbye has not come, unless it never got as far as having one. The caller holds the connect lock.
func (p *Peer) forgetSession() {
	p.mu.Lock()
	p.lastSessionID = ""
	if p.sessionConfirmed {
		p.final = true
	}
	final := p.final
	if final || p.session.Load().id != "" {
		p.endSession(errGoodbye)
	}
	p.mu.Unlock()
	if final {
		p.agent.forgetLost(p)
	}
}

// lostPeer returns the lost peer for an instance, or nil.
func (a *Agent) lostPeer(instance wire.InstanceID) *Peer {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.lost.byInstance[instance]
}

func (p *Peer) wasJustLost() bool {
	p.agent.mu.Lock()
	defer p.agent.mu.Unlock()
	return clock.Now()-p.lost.since < minLostTime
}

// reconnect dials a lost peer until it is back or is known to have gone. If only its address has gone, as that of a port
// forward may, it can still come back by a Connect on either side.
func (p *Peer) reconnect(ctx context.Context) {
	for began := clock.Now(); ; {
		pause := min(max((clock.Now()-began)/16, minLostTime), maxReconnectPause)
		if !conn.SleepBetween(ctx, pause, 3*pause/2) {
			return
		}
		attempt, cancel := context.WithTimeout(ctx, p.agent.conns.BaseTimeout())
		err := p.dial(attempt)
		cancel()
		if errors.Is(err, conn.ErrInstanceGone) {
			return
		}
	}
}
