package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file begins and ends sessions. A peer has one at a time, and a session has one link at a time.

var (
	errPeerClosed = errs.New(errs.ErrClosed, "the peer has been closed")
	errGoodbye    = errs.New(errs.ErrPeerLost, "it has closed its end")
	errGivenUp    = errs.New(errs.ErrPeerLost, "it has taken this agent for lost")
	errReplaced   = errors.New("a new link has taken its place")
)

// A session lasts from a peer's joining until it is lost or closed.
type session struct {
	ctx    context.Context // ends when the peer's err is set
	cancel context.CancelFunc
	gone   chan struct{} // closed after that, once nothing of the session is left

	// id is empty until the first link. It is written under both the peer's lock and the connect lock.
	id       string
	relinked chan struct{}
	dialers  sync.WaitGroup

	// Guarded by the peer's lock.
	dialing    bool
	hadRMA     bool          // on some link
	breakCause error         // of the latest link
	linkedAt   time.Duration // when the peer last got a link, in this session or an earlier one
	watchdog   watchdog
}

// addPeer starts a session on its first link. The caller holds the connect lock, and has seen any
// earlier session with that instance go. If former is not nil, no other peer will do.
func (a *Agent) addPeer(id handshake.Identity, session string, made conn.Link, former *Peer) (*Peer, error) {
	a.mu.Lock()
	defer a.mu.Unlock() // so that nobody sees a new peer before it has its link
	if former != nil && a.peers[id.Instance] != former && a.lost.byInstance[id.Instance] != former {
		decline(made, false)
		return nil, errPeerClosed
	}
	p, err := a.peerFor(id)
	if err != nil {
		decline(made, false)
		return nil, err
	}
	if err := p.begin(p.session.Load(), id, session, made); err != nil {
		return nil, err
	}
	return p, nil
}

// peerFor returns the live peer for an instance. If there is none, it opens a session with no link, for the peer that was lost
// or else for a new one. The caller holds mu, which is released while an earlier session is being torn down.
func (a *Agent) peerFor(id handshake.Identity) (*Peer, error) {
	for p := a.peers[id.Instance]; p != nil; p = a.peers[id.Instance] {
		gone := p.gone()
		if p.Err() == nil {
			return p, nil
		}
		a.mu.Unlock()
		<-gone // which needs no help from the other agent
		a.mu.Lock()
	}
	if a.tasks.Closing() {
		return nil, errAgentClosed
	}
	p := a.lost.byInstance[id.Instance]
	if p != nil && p.Name() != id.Name && p.nameConfirmed {
		return nil, errs.New(errs.ErrDenied, "that instance is named %q", p.Name())
	} else if p != nil {
		a.lost.remove(p)
	}
	if p == nil || p.Name() != id.Name || !p.reopen() {
		p = newPeer(a, id, a.expected[id.Instance].Handler)
		p.session.Store(newSession())
		if addresses := a.expected[id.Instance].Addresses; addresses != nil {
			p.redialAt = a.conns.TargetOf(id.Instance, addresses)
		}
		delete(a.expected, id.Instance)
	}
	a.post(Event{Kind: PeerJoined, Peer: p}, 0) // before a link can bring other news of it
	a.peers[id.Instance] = p
	a.tasks.Go(p.supervise) // tasks starts to close only under mu, so this cannot be refused
	return p, nil
}

func newSession() *session {
	s := &session{gone: make(chan struct{}), relinked: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// reopen gives a lost peer a new session, unless it has been closed.
func (p *Peer) reopen() bool {
	p.mappings.Reopen()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.final {
		return false
	}
	p.err, p.unusable = nil, nil
	p.sequences, p.receipts, p.reportsSeen = [wire.Channels]sequence{}, [wire.Channels]wire.Receipts{}, 0
	s := newSession()
	s.linkedAt = p.session.Load().linkedAt
	p.session.Store(s)
	return true
}

// begin gives a session its ID and its first link. The caller holds the connect lock.
func (p *Peer) begin(s *session, id handshake.Identity, sessionID string, made conn.Link) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.ctx.Err() == nil {
		p.id.PeerTimeout, s.id, p.lastSessionID = id.PeerTimeout, sessionID, sessionID
		p.nameConfirmed = true
		p.startWatchdog(s)
	}
	return p.attach(s, made)
}

// relink replaces the session's link, if it has one. The other side has given that up, or will as it takes the new one.
func (p *Peer) relink(ctx context.Context, s *session, made conn.Link) error {
	if old := p.currentLink(); old != nil {
		old.abort(errReplaced)
		if err := await(ctx, old.tornDown); err != nil {
			made.Close()
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.attach(s, made)
}

// attach gives a link to a session that has none, under the peer's lock. It closes the link if the session has ended.
func (p *Peer) attach(s *session, made conn.Link) error {
	if s.ctx.Err() != nil {
		decline(made, !p.final)
		return conn.ErrSessionGone
	}
	s.watchdog.heard, s.linkedAt = true, clock.Now()
	p.mergeTransfers()
	p.distrustKeys()
	p.agent.counters.AddLink(made.Path, made.Fallback != nil)
	p.link, p.attrs, p.fallback = newLink(p, made), made.Attributes, made.Fallback
	p.resumeTransfers()
	p.link.start()
	p.planFailback(s, made)
	select {
	case s.relinked <- struct{}{}:
	default:
	}
	return nil
}

// decline closes a link that no session will take. If it was accepted, that fails its dialer's set-up.
func decline(made conn.Link, lost bool) {
	if made.Accepted {
		made.Close()
	} else {
		abandon(made.Link, lost)
	}
}

func (p *Peer) linkedSince(when time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.session.Load().linkedAt > when
}

// Close ends the session and rules out another, and waits until nothing of it is left.
func (p *Peer) Close() {
	p.agent.awaitOrphans(p)
	p.end(errPeerClosed)
	<-p.gone()
	p.agent.forgetLost(p)
}

// end ends the session, for good.
func (p *Peer) end(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.final = true
	p.endSession(cause)
}

// loseSession ends a session, if it is still the latest, with a peer that may yet come back.
func (p *Peer) loseSession(s *session, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.ctx.Err() == nil {
		p.endSession(cause)
	}
}

// lose is loseSession for a link's own goroutines, which its session outlasts.
func (p *Peer) lose(cause error) { p.loseSession(p.session.Load(), cause) }

// endSession fails the peer's transfers, and has its supervisor clean up. The first cause stands.
func (p *Peer) endSession(cause error) {
	if p.err == nil || errors.Is(cause, errs.ErrClosed) {
		p.unusable = cause
	}
	if p.err != nil {
		return
	}
	if p.link != nil && !p.link.dead.Load() && errors.Is(cause, errs.ErrPeerLost) {
		p.link.revoke() // before anyone hears of the loss
	}
	p.err = cause
	p.countEnd()
	p.session.Load().cancel()
	p.changeTransfers(func(r *Request) {
		if r.needsPeer() { // a peer may close on a notification, before another lane has dropped its last reference
			r.abort(cause)
		}
	})
}

// goodbye tells the other agent whether it has been given up for lost, or closed.
func goodbye(lost bool) wire.Header {
	if lost {
		return wire.Header{Op: wire.OpGoodbye, Arg: wire.GoodbyeLost}
	}
	return wire.Header{Op: wire.OpGoodbye}
}

func (p *Peer) gone() <-chan struct{} { return p.session.Load().gone }

// supervise is a session's one goroutine. It tears down each link that breaks, and cleans up at the end.
func (p *Peer) supervise() {
	a, s := p.agent, p.session.Load()
	log := a.config.Logger.With("peer", p.Name())
	for k := p.awaitLink(s); k != nil; k = p.awaitLink(s) {
		if fallback := p.Fallback(); fallback != nil {
			log.Warn("connected on a fallback path", "path", k.Path, "reason", fallback)
		} else {
			log.Info("connected", "path", k.Path)
		}
		select {
		case <-k.broken:
		case <-s.ctx.Done():
		}
		k.abort(nil)
		p.tearDown(k)
		if p.Err() == nil {
			log.Warn("connection broken", "cause", k.cause)
		}
	}
	p.stopWatchdog()
	s.dialers.Wait()
	log.Info("disconnected", "cause", p.Err())
	if err := p.mappings.Close(); err != nil {
		log.Warn("the peer's memory could not be unmapped", "cause", err)
	}
	if p.handler != nil {
		p.handler.Disconnected(p.Err())
	}
	a.mu.Lock()
	defer a.mu.Unlock() // so that the event comes before the instance joins again
	delete(a.peers, p.id.Instance)
	a.post(Event{Kind: PeerLeft, Peer: p, Err: p.Err()}, 0)
	a.rememberLost(p)
	close(s.gone)
}

// awaitLink returns the next link, or nil once the session has ended. The watchdog sees to it that one of them happens.
func (p *Peer) awaitLink(s *session) *link {
	for {
		p.mu.Lock()
		k, ended := p.link, p.err != nil
		if k == nil && ended {
			p.forgetOldWrites()
		}
		p.mu.Unlock()
		if k != nil || ended {
			return k
		}
		select {
		case <-s.relinked:
		case <-s.ctx.Done():
		}
	}
}

// tearDown stops a link that has broken or whose session has ended, and asks for another if the session goes on.
func (p *Peer) tearDown(k *link) {
	lost := errs.New(errs.ErrPeerLost, "the %s connection broke: %w", k.Path, k.cause)
	switch {
	case k.cause == nil:
	case errors.Is(k.cause, errs.ErrProtocol):
		p.end(lost)
	case !k.Resumable, errs.IsPermanent(k.cause): // a handler would send the same frame on the next link
		p.lose(lost)
	}
	p.mu.Lock()
	k.dead.Store(true)
	p.session.Load().breakCause = k.cause
	p.interrupt(lost)
	ended, mayReturn := p.err != nil, !p.final
	p.mu.Unlock()

	k.stopLanes()
	for _, l := range k.lanes() {
		if ended {
			l.sayGoodbye(mayReturn)
		} else if aborter, ok := l.transport.(transport.Aborter); ok {
			aborter.Abort() // or its chunks, which will be sent again, would add to any congestion
		}
	}
	k.close()

	p.mu.Lock()
	p.forgetLink()
	p.startRedialing()
	p.mu.Unlock()
	close(k.tornDown)
}
