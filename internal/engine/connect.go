package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/self"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the engine's side of package conn. It keeps two agents at one session and one link between them, whoever
// dials and however often.

// Connect returns the peer for the agent at a ticket, an address or a name.
func (a *Agent) Connect(ctx context.Context, where string) (p *Peer, err error) {
	err = a.conns.Connect(ctx, where, a.joinInto(&p))
	return p, err
}

func (a *Agent) connect(ctx context.Context, t *conn.Target) (p *Peer, err error) {
	err = a.conns.ConnectTarget(ctx, t, a.joinInto(&p))
	return p, err
}

// joinInto returns a function that joins any agent, and stores its peer in result.
func (a *Agent) joinInto(result **Peer) conn.JoinFunc {
	return func(ctx context.Context, out *conn.Outgoing) (err error) {
		*result, err = a.join(ctx, out, nil)
		return err
	}
}

// dial tries once to give the peer a link: in its session if that is live, and otherwise in a new one.
func (p *Peer) dial(ctx context.Context) error {
	return p.agent.conns.Redial(ctx, p.target(), p.id.Instance, p.Err() == nil, func(ctx context.Context, out *conn.Outgoing) error {
		_, err := p.agent.join(ctx, out, p)
		return err
	})
}

// peerState returns the live peer for an instance, if any, and whether its link works. It first waits for whatever is
// being torn down, so that no old write can arrive after a new one. The caller holds the connect lock.
func (a *Agent) peerState(ctx context.Context, id handshake.Identity) (p *Peer, linked bool, err error) {
	p = a.peerOf(id.Instance)
	if p == nil {
		return nil, false, nil
	}
	s := p.session.Load()
	if p.Name() != id.Name { // ConnectAsync was given a wrong one
		p.end(errs.New(errs.ErrPeerLost, "that instance is named %q", id.Name))
	}
	p.markHeard()
	if k := p.currentLink(); k != nil && isClosed(k.broken) {
		if err := await(ctx, k.tornDown); err != nil {
			return nil, false, err
		}
	}
	if s.ctx.Err() != nil {
		return nil, false, await(ctx, s.gone)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p, p.link != nil && !p.link.suspect, nil
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// join is the dialer's half. If former is not nil, no other peer will do.
func (a *Agent) join(ctx context.Context, out *conn.Outgoing, former *Peer) (*Peer, error) {
	id := out.ID
	p, linked, err := a.peerState(ctx, id)
	linked = linked && out.BetterThan == ""
	switch {
	case err != nil:
		return nil, err
	case former != nil && p != nil && p != former:
		return nil, conn.ErrSessionGone
	case id.Instance == a.self.Instance && linked:
		return p, nil
	case id.Instance == a.self.Instance:
		return a.addPeer(id, "", conn.Link{Link: self.New()}, nil)
	}

	var s *session
	known, join := cmp.Or(p, a.lostPeer(id.Instance)), wire.Join{Linked: linked}
	if p != nil {
		s = p.session.Load()
		join.Session = s.id
	}
	if join.Session == "" && known != nil {
		join.Returning = known.lastSessionID
	}
	joined, made, err := out.Join(ctx, join, func(unused *transport.Link) {
		if known != nil && known.Err() == nil {
			unused.Close() // with no goodbye, since there will be another redial
		} else {
			abandon(unused, known != nil)
		}
	})
	switch {
	case joined.Closed && known != nil:
		known.forgetSession()
	case joined.Gone && p != nil:
		p.loseSession(s, errs.New(errs.ErrPeerLost, "%w", conn.ErrSessionGone))
	}
	switch {
	case err != nil && joined.Session != "" && p != nil && !errors.Is(err, conn.ErrNoTransport):
		return nil, errors.Join(conn.ErrNotResumed, err) // the other side may have closed the session just now
	case err != nil || linked:
	case p == nil:
		p, err = a.addPeer(id, joined.Session, made, former)
	case join.Session == "":
		err = p.begin(s, id, joined.Session, made)
	default:
		err = p.relink(ctx, s, made)
	}
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	p.sessionConfirmed = true // an acceptor has its session before it answers
	p.mu.Unlock()
	p.updateTarget(out.Target)
	return p, nil
}

// sessions implements [conn.Sessions] for an agent.
type sessions struct{ agent *Agent }

// WantsBulkLanes is false for an agent whose peers have handlers, which use only the first lane.
func (v sessions) WantsBulkLanes() bool {
	v.agent.mu.Lock()
	defer v.agent.mu.Unlock()
	return v.agent.expected == nil
}

// Answer is the acceptor's half.
func (v sessions) Answer(ctx context.Context, in conn.Incoming) (answer conn.Answer, err error) {
	a := v.agent
	p, _, err := a.peerState(ctx, in.ID)
	if err != nil {
		return answer, err
	}
	var s *session // nil unless one has begun
	if p != nil && p.session.Load().id != "" {
		s = p.session.Load()
	}
	known := cmp.Or(p, a.lostPeer(in.ID.Instance))
	var former *Peer // if the dialer is returning
	if in.Returning != "" {
		former = known
	}
	switch resuming, limits := in.Session != "", a.config.Limits; {
	case (resuming || in.Returning != "") && (known == nil || known.lastSessionID == ""):
		answer.Reply = wire.Joined{Gone: true, Closed: true}
	case resuming && (s == nil || s.id != in.Session):
		answer.Reply.Gone = true
	case resuming && in.Linked:
		answer.Reply.Session = s.id
	case known != nil && known.linkedSince(in.Asked):
		answer.Reply.Retry = true // a request that its dialer has given up must not replace a later link
	case resuming:
		answer.Reply.Session = s.id
		answer.Install = func(made conn.Link) error { return p.relink(ctx, s, made) }
	case s != nil && s.id == in.Returning:
		p.loseSession(s, errGivenUp)
		answer.Reply.Retry = true
	case p == nil && former != nil && former.wasJustLost():
		answer.Reply.Retry = true
	case a.unread() > limits.Unread:
		answer.Refusal = errs.New(errs.ErrLimit, "the agent has over %d bytes of unread notifications", limits.Unread)
	case p == nil && a.peerCount() >= limits.Peers:
		answer.Refusal = errs.New(errs.ErrLimit, "the agent has %d peers", limits.Peers)
	default:
		sessionID := rand.Text()
		answer.Reply.Session = sessionID
		answer.Install = func(made conn.Link) error {
			if known != nil && in.Returning == "" {
				known.forgetSession()
			}
			if s != nil {
				p.loseSession(s, errGivenUp)
				if err := await(ctx, s.gone); err != nil {
					made.Close()
					return err
				}
			}
			added, err := a.addPeer(in.ID, sessionID, made, former)
			if err == nil {
				added.mu.Lock()
				added.dialedFrom = in.From
				added.mu.Unlock()
			}
			return err
		}
	}
	return answer, nil
}
