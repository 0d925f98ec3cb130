package engine

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/fdlimit"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/transport/self"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file keeps two agents at one session and one link between them, whoever dials and however often.

var (
	errYielded     = errors.New("the other agent is connecting to this one at the same time")
	errSessionGone = errors.New("the other agent has ended the session")
	errNotResumed  = errors.New("the session could not be resumed")
	errReplaced    = errors.New("a new link has taken its place")
)

// A turn is the right to set up a link with one run. Both agents hold theirs throughout a set-up.
type turn struct {
	over   chan struct{}
	cancel context.CancelFunc // nil for a dialer's
}

// takeTurn waits for the turn. When two agents dial each other, each holds the turn that the other
// needs, and the one with the lower run ID ends the deadlock by making the other yield.
//
// An acceptor passes what cancels its set-up. The next call from that run does so, since its dialer has given the last one up.
func (a *Agent) takeTurn(ctx context.Context, run wire.InstanceID, cancel context.CancelFunc) (release func(), err error) {
	dialing := cancel == nil
	mine := &turn{make(chan struct{}), cancel}
	for {
		a.mu.Lock()
		held := a.turns[run]
		if held == nil {
			a.turns[run] = mine
		}
		a.mu.Unlock()
		switch {
		case held == nil:
			return func() {
				a.mu.Lock()
				delete(a.turns, run)
				a.mu.Unlock()
				close(mine.over)
			}, nil
		case held.cancel != nil && !dialing:
			held.cancel()
		case held.cancel == nil && !dialing && bytes.Compare(a.self.Instance[:], run[:]) < 0:
			return nil, errYielded
		}
		if err := await(ctx, held.over); err != nil {
			return nil, err
		}
	}
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// standing returns the live peer for a run, if any, and whether its link works. It first waits for
// whatever is being torn down, so that nothing old can land after something new.
func (a *Agent) standing(ctx context.Context, id handshake.Identity) (p *Peer, linked bool, err error) {
	p = a.peerOf(id.Instance)
	if p == nil {
		return nil, false, nil
	}
	s := p.session.Load()
	if p.Name() != id.Name { // it was approached under a wrong one
		p.end(errs.New(errs.ErrPeerLost, "that run is named %q", id.Name))
	}
	p.hear()
	if k := p.currentLink(); k != nil && isClosed(k.broken) {
		if err := await(ctx, k.retired); err != nil {
			return nil, false, err
		}
	}
	if s.ctx.Err() != nil {
		return nil, false, await(ctx, s.gone)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p, p.link != nil && !p.link.doubted, nil
}

// join is the dialer's half, on a connection whose acceptor has named itself.
func (a *Agent) join(ctx context.Context, conn *handshake.Conn, id handshake.Identity, t *target, former *Peer) (*Peer, error) {
	release, err := a.takeTurn(ctx, id.Instance, nil)
	if err != nil {
		return nil, err
	}
	defer release()
	p, linked, err := a.standing(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case former != nil && p != nil && p != former:
		return nil, errSessionGone
	case id.Instance == a.self.Instance && linked:
		return p, nil
	case id.Instance == a.self.Instance:
		return a.addPeer(id, "", route{ports: self.New()}, nil)
	}

	var s *session
	known, join := cmp.Or(p, a.absentee(id.Instance)), wire.Join{Linked: linked}
	if p != nil {
		s = p.session.Load()
		join.Session = s.id
	}
	if join.Session == "" && known != nil {
		join.Returning = known.lastSessionID
	}
	joined, err := a.askToJoin(conn, join)
	switch {
	case joined.Closed && known != nil:
		known.beForgotten()
	case joined.Gone && p != nil:
		p.loseSession(s, errs.New(errs.ErrPeerLost, "%w", errSessionGone))
	}
	if err != nil {
		return nil, err
	}
	if !linked {
		r, err := a.proposeTransports(ctx, conn, t.addresses[0], joined, known)
		switch {
		case err != nil && p != nil && !errors.Is(err, errNoTransport):
			return nil, errors.Join(errNotResumed, err) // the other side may have closed the session just now
		case err != nil:
			return nil, err
		case p == nil:
			p, err = a.addPeer(id, joined.Session, r, former)
		case join.Session == "":
			err = p.begin(s, id, joined.Session, r)
		default:
			err = p.relink(ctx, s, r)
		}
		if err != nil {
			return nil, err
		}
	}
	p.mu.Lock()
	p.acquainted = true // an acceptor has its session before it answers
	p.mu.Unlock()
	p.learn(t)
	return p, nil
}

func (a *Agent) askToJoin(conn *handshake.Conn, join wire.Join) (joined wire.Joined, err error) {
	if err := errors.Join(conn.Introduce(a.self), wire.Send(conn, join)); err != nil {
		return joined, err
	}
	joined, err = wire.Receive[wire.Joined](conn)
	switch {
	case err != nil:
		return joined, err
	case joined.Retry:
		return joined, errYielded
	case joined.Gone:
		return joined, errSessionGone
	case joined.Session == "" || (join.Session != "" && joined.Session != join.Session):
		return joined, wire.Violation("the answer is not for the session that was asked for")
	}
	return joined, nil
}

// answer is the acceptor's half.
func (a *Agent) answer(ctx context.Context, cancel context.CancelFunc, conn *handshake.Conn, caller *fdlimit.Caller) error {
	if err := conn.Introduce(a.self); err != nil {
		return err
	}
	id, err := conn.Identify()
	if err != nil {
		return err
	}
	join, err := wire.Receive[wire.Join](conn)
	if err != nil {
		return err
	}
	release, err := a.takeTurn(ctx, id.Instance, cancel)
	if errors.Is(err, errYielded) {
		return wire.Send(conn, wire.Joined{Retry: true})
	} else if err != nil {
		return err
	}
	defer release()

	p, _, err := a.standing(ctx, id)
	if err != nil {
		return err
	}
	var s *session // nil unless one has begun
	if p != nil && p.session.Load().id != "" {
		s = p.session.Load()
	}
	known := cmp.Or(p, a.absentee(id.Instance))
	var former *Peer // if the dialer is returning
	if join.Returning != "" {
		former = known
	}
	switch resuming, limits := join.Session != "", a.config.Limits; {
	case (resuming || join.Returning != "") && (known == nil || known.lastSessionID == ""):
		return wire.Send(conn, wire.Joined{Gone: true, Closed: true})
	case resuming && (s == nil || s.id != join.Session):
		return wire.Send(conn, wire.Joined{Gone: true})
	case resuming && join.Linked:
		return wire.Send(conn, wire.Joined{Session: s.id})
	case resuming:
		caller.Replace()
		return a.acceptTransport(ctx, conn, s.id, func(r route) error { return p.relink(ctx, s, r) })
	case s != nil && s.id == join.Returning:
		p.loseSession(s, errGivenUp)
		return wire.Send(conn, wire.Joined{Retry: true})
	case p == nil && former != nil && former.hasJustLeft():
		return wire.Send(conn, wire.Joined{Retry: true})
	case a.unread() > limits.Unread:
		return conn.Refuse(errs.New(errs.ErrLimit, "the agent has over %d bytes of unread notifications", limits.Unread))
	case p == nil && a.peerCount() >= limits.Peers:
		return conn.Refuse(errs.New(errs.ErrLimit, "the agent has %d peers", limits.Peers))
	}
	if err := caller.Reserve(); err != nil {
		return conn.Refuse(err)
	}
	session := rand.Text()
	return a.acceptTransport(ctx, conn, session, func(r route) error {
		if known != nil && join.Returning == "" {
			known.beForgotten()
		}
		if s != nil {
			p.loseSession(s, errGivenUp)
			if err := await(ctx, s.gone); err != nil {
				r.ports.Close()
				return err
			}
		}
		p, err := a.addPeer(id, session, r, former)
		if err == nil {
			p.mu.Lock()
			p.calledFrom = ipOf(conn.RemoteAddr().String())
			p.mu.Unlock()
		}
		return err
	})
}
