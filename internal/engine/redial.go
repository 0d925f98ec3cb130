package engine

import (
	"context"
	"errors"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn"
)

// This file makes new links for a session. A link that is only in doubt stays in use until the next is ready.

// startRedialing is called under the peer's lock. A side that knows no address waits for the other to dial.
func (p *Peer) startRedialing() {
	if s := p.session.Load(); !s.dialing && s.id != "" && p.redialAt != nil && p.needsLink() {
		s.dialing = true
		s.dialers.Go(func() { p.redial(s) })
	}
}

func (p *Peer) needsLink() bool { return p.err == nil && (p.link == nil || p.link.doubted) }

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
			p.endSession(errs.New(errs.ErrPeerLost, "the connection broke (%w), and %s", s.broke, err.Error()))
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
	if p.redialAt == nil || p.redialAt.Reached {
		return p.redialAt
	}
	return p.redialAt.SeenFrom(p.calledFrom)
}

// learn keeps the best way to the peer that is known.
func (p *Peer) learn(t *conn.Target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t.Replaces(p.redialAt) {
		p.redialAt = t
		p.startRedialing()
	}
}
