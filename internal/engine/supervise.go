package engine

import (
	"errors"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// supervise is a session's one goroutine. It retires each link that breaks, and cleans up at the end.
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
		p.retire(k)
		if p.Err() == nil {
			log.Warn("connection broken", "cause", k.cause)
		}
	}
	p.stopWatchdog()
	s.dialers.Wait()
	log.Info("disconnected", "cause", p.Err())
	if err := p.closeMappings(); err != nil {
		log.Warn("the peer's memory could not be unmapped", "cause", err)
	}
	if p.handler != nil {
		p.handler.Disconnected(p.Err())
	}
	a.mu.Lock()
	defer a.mu.Unlock() // so that the event comes before the run joins again
	delete(a.peers, p.id.Instance)
	a.post(Event{Kind: PeerLeft, Peer: p, Err: p.Err()}, 0)
	a.remember(p)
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

// retire stops a link that has broken or whose session has ended, and asks for another if the session goes on.
func (p *Peer) retire(k *link) {
	lost := errs.New(errs.ErrPeerLost, "the %s connection broke: %w", k.Path, k.cause)
	switch {
	case k.cause == nil:
	case errors.Is(k.cause, errs.ErrProtocol):
		p.end(lost)
	// A tenant's frame that has faulted would do so again.
	case !k.Resumable, errors.Is(k.cause, syscall.EFAULT), errors.Is(k.cause, transport.ErrSpoiled), errors.Is(k.cause, ErrStuck):
		p.lose(lost)
	}
	p.mu.Lock()
	k.dead, p.session.Load().broke = true, k.cause
	p.interrupt(lost)
	ended, mayReturn := p.err != nil, !p.final
	p.mu.Unlock()

	k.halt()
	for _, l := range k.lanes {
		if ended {
			l.sayGoodbye(mayReturn)
		} else if port, ok := l.transport.(transport.Aborter); ok {
			port.Abort() // or its chunks, which will be sent again, would add to any congestion
		}
	}
	k.close()

	p.mu.Lock()
	p.forgetLink()
	p.startRedialing()
	p.mu.Unlock()
	close(k.retired)
}
