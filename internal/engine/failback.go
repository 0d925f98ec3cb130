package engine

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/conn"
)

// This file takes a peer back to a preferred transport, after a fault in the network has put it on another.

// The pause between two tries is a quarter of the link's age, within these bounds.
const minFailbackPause, maxFailbackPause = time.Second, time.Minute

// planFailback is for a link that has just been attached. Its dialer does the trying. The caller holds the peer's lock.
func (p *Peer) planFailback(s *session, made conn.Link) {
	s.hadRMA = s.hadRMA || made.RMA
	if k := p.link; !made.Accepted && made.Fallback != nil && k.Resumable && !k.RMA && (made.Unreachable || s.hadRMA) {
		s.dialers.Go(func() { p.failBack(s, k) })
	}
}

// failBack offers the peer only the transports that come before the link's. The link stays in use unless one of them works.
func (p *Peer) failBack(s *session, k *link) {
	for {
		pause := min(max((clock.Now()-k.began)/4, minFailbackPause), maxFailbackPause)
		if !conn.SleepBetween(k.ctx, pause, 5*pause/4) {
			return
		}
		// Not the link's context: the acceptor breaks this link before the dialer has the next.
		ctx, cancel := context.WithTimeout(s.ctx, p.agent.conns.BaseTimeout())
		_ = p.agent.conns.Redial(ctx, p.target(), p.id.Instance, false, func(ctx context.Context, out *conn.Outgoing) error {
			if p.currentLink() != k {
				return nil
			}
			out.BetterThan = k.Path
			_, err := p.agent.join(ctx, out, p)
			return err
		})
		cancel()
	}
}
