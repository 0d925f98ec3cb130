package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"

	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/fdlimit"
	"github.com/ferry-xfer/ferry/internal/handshake"
	"github.com/ferry-xfer/ferry/internal/transport/loop"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file keeps two agents at one session and one link between them, whoever dials and however often.

var (
	errYielded     = errors.New("the other agent is connecting to this one at the same time")
	errSessionGone = errors.New("the other agent has ended the session")
	errNotResumed  = errors.New("the session could not be resumed")
	errReplaced    = errors.New("the other agent has connected again")
)

// A turn is the right to set up a link with one run. Both agents hold theirs throughout a set-up.
type turn struct {
	dialing bool
	over    chan struct{}
}

// takeTurn waits for the turn. When two agents dial each other, each holds the turn that the other
// needs, and the one with the lower run ID ends the deadlock by making the other yield.
func (a *Agent) takeTurn(ctx context.Context, run wire.RunID, dialing bool) (release func(), err error) {
	mine := &turn{dialing, make(chan struct{})}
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
		case held.dialing && !dialing && bytes.Compare(a.self.Run[:], run[:]) < 0:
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
	if p = a.peerOf(id.Run); p == nil {
		return nil, false, nil
	}
	if p.Name() != id.Name { // it was approached under a wrong one
		p.end(errs.New(errs.ErrPeerLost, "that run is named %q", id.Name))
	}
	k := p.currentLink()
	if k != nil && isClosed(k.broken) {
		if err := await(ctx, k.retired); err != nil {
			return nil, false, err
		}
		k = nil
	}
	if p.Err() != nil {
		return nil, false, await(ctx, p.gone)
	}
	return p, k != nil, nil
}

// join is the dialer's half, on a connection whose acceptor has named itself.
func (a *Agent) join(ctx context.Context, conn *handshake.Conn, id handshake.Identity, t *target, resume *Peer) (*Peer, error) {
	release, err := a.takeTurn(ctx, id.Run, true)
	if err != nil {
		return nil, err
	}
	defer release()
	p, linked, err := a.standing(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case resume != nil && p != resume:
		return nil, errSessionGone
	case id.Run == a.self.Run && linked:
		return p, nil
	case id.Run == a.self.Run:
		return a.addPeer(id, "", route{ports: loop.New()}, nil)
	}

	joined, err := a.askToJoin(conn, p, linked)
	if err != nil {
		return nil, err
	}
	if p != nil && !t.unrouted {
		p.mu.Lock()
		p.redialAt = t
		p.mu.Unlock()
	}
	if linked {
		return p, nil
	}
	r, err := a.proposeTransports(ctx, conn, t.addresses[0], joined, p)
	if err != nil {
		if p != nil && !errors.Is(err, errNoTransport) {
			err = errors.Join(errNotResumed, err) // the other side may have closed the session just now
		}
		return nil, err
	}
	if p == nil {
		return a.addPeer(id, joined.Session, r, t)
	}
	if p.session == "" {
		err = p.begin(id, joined.Session, r, t)
	} else {
		err = p.attach(r)
	}
	if err != nil {
		return nil, errSessionGone
	}
	return p, nil
}

func (a *Agent) askToJoin(conn *handshake.Conn, p *Peer, linked bool) (joined wire.Joined, err error) {
	join := wire.Join{Linked: linked}
	if p != nil {
		join.Session = p.session
	}
	if err := errors.Join(conn.Introduce(a.self), wire.Send(conn, join)); err != nil {
		return joined, err
	}
	switch joined, err = wire.Receive[wire.Joined](conn); {
	case err != nil:
		return joined, err
	case joined.Retry:
		return joined, errYielded
	case joined.Gone:
		if p != nil {
			p.end(errs.New(errs.ErrPeerLost, "%w", errSessionGone))
		}
		return joined, errSessionGone
	}
	return joined, nil
}

// answer is the acceptor's half.
func (a *Agent) answer(ctx context.Context, conn *handshake.Conn, caller *fdlimit.Caller) error {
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
	release, err := a.takeTurn(ctx, id.Run, false)
	if errors.Is(err, errYielded) {
		return wire.Send(conn, wire.Joined{Retry: true})
	} else if err != nil {
		return err
	}
	defer release()

	p, _, err := a.standing(ctx, id)
	switch resuming, limits := join.Session != "", a.config.Limits; {
	case err != nil:
		return err
	case resuming && (p == nil || p.session != join.Session):
		return wire.Send(conn, wire.Joined{Gone: true})
	case resuming && join.Linked:
		return wire.Send(conn, wire.Joined{Session: p.session})
	case resuming:
		caller.Replace()
		return a.acceptTransport(ctx, conn, p.session, func(r route) error { return p.relink(ctx, r) })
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
		if p != nil && p.session != "" {
			p.end(errs.New(errs.ErrPeerLost, "it has closed its end and connected again"))
			if err := await(ctx, p.gone); err != nil {
				r.ports.Close()
				return err
			}
		}
		_, err := a.addPeer(id, session, r, nil)
		return err
	})
}

// relink replaces a link that the other side knows to be broken, though this one may not yet.
func (p *Peer) relink(ctx context.Context, r route) error {
	if old := p.currentLink(); old != nil {
		old.abort(errReplaced)
		if err := await(ctx, old.retired); err != nil {
			r.ports.Close()
			return err
		}
	}
	return p.attach(r)
}
