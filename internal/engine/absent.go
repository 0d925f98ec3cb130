package engine

import (
	"context"
	"errors"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file keeps the peers that have been lost, so that one which comes back is the same peer, with the same handles.

const (
	// minAbsence lets a program that has seen Done closed read Err before the peer can come back.
	minAbsence = 100 * time.Millisecond
	// A lost peer is dialed at a sixteenth of the time that it has been away, up to maxSearchPause, for maxSearch.
	maxSearchPause = 10 * time.Second
	maxSearch      = 24 * time.Hour
)

// absentees are guarded by the agent's lock.
type absentees struct {
	byRun map[wire.InstanceID]*Peer
	byAge queue.Of[*Peer]
}

// An absence is a peer's place among the absentees.
type absence struct {
	entry      queue.Entry[*Peer]
	since      time.Duration
	stopSearch context.CancelFunc
}

// remember is called under mu, as a session goes.
func (a *Agent) remember(p *Peer) {
	if p.isFinal() {
		return
	}
	if len(a.absent.byRun) >= a.config.Limits.Peers {
		a.absent.remove(a.absent.byAge.First().Value)
	}
	a.absent.byRun[p.id.Instance], p.absence.since = p, clock.Now()
	a.absent.byAge.Push(&p.absence.entry, p)
	if p.target() != nil {
		ctx, cancel := context.WithTimeout(a.ctx, maxSearch)
		p.absence.stopSearch = cancel
		a.spawn(func() {
			defer cancel()
			p.search(ctx)
		})
	}
}

func (s *absentees) remove(p *Peer) {
	delete(s.byRun, p.id.Instance)
	p.absence.entry.Leave()
	if p.absence.stopSearch != nil {
		p.absence.stopSearch()
		p.absence.stopSearch = nil
	}
}

func (a *Agent) forget(p *Peer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.absent.byRun[p.id.Instance] == p {
		a.absent.remove(p)
	}
}

// MayReturn reports whether the peer is live, or is lost and may come back.
func (p *Peer) MayReturn() bool {
	a := p.agent
	a.mu.Lock()
	defer a.mu.Unlock()
	return (a.peers[p.id.Instance] == p || a.absent.byRun[p.id.Instance] == p) && !p.isFinal()
}

func (p *Peer) isFinal() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.final || p.handler != nil || p.isSelf()
}

// beForgotten follows a handshake in which the other agent knew of no session with this one. It has then closed this
// peer, though its goodbye has not come, unless it never got as far as having one. The caller has the turn for that run.
func (p *Peer) beForgotten() {
	p.mu.Lock()
	p.lastSessionID = ""
	if p.acquainted {
		p.final = true
	}
	final := p.final
	if final || p.session.Load().id != "" {
		p.endSession(errGoodbye)
	}
	p.mu.Unlock()
	if final {
		p.agent.forget(p)
	}
}

// absentee returns the lost peer for a run, or nil.
func (a *Agent) absentee(run wire.InstanceID) *Peer {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.absent.byRun[run]
}

func (p *Peer) hasJustLeft() bool {
	p.agent.mu.Lock()
	defer p.agent.mu.Unlock()
	return clock.Now()-p.absence.since < minAbsence
}

// search dials a lost peer until it is back or is known to have gone. If only its address has gone, as that of a port
// forward may, it can still come back by a Connect on either side.
func (p *Peer) search(ctx context.Context) {
	for began := clock.Now(); ; {
		pause := min(max((clock.Now()-began)/16, minAbsence), maxSearchPause)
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
