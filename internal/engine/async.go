package engine

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is for callers that must not wait on the network. They get the usual peers, regions and requests.

// noLinkAttributes are those of a peer that has never had a link.
var noLinkAttributes = transport.Attributes{Path: "none", SmallChunk: 64 << 10}

// ConnectAsync returns the peer for the instance in a ticket at once. Until its first link is made, by either side, it is
// like a peer whose link has broken: transfers queue up. If the link cannot be made, it is lost, and they get the reason.
func (a *Agent) ConnectAsync(ticket, name string) (*Peer, error) {
	if !wire.LooksLikeTicket(ticket) {
		return nil, errs.New(errs.ErrDenied, "the text is not a ticket")
	}
	t, err := a.conns.ParseTarget(ticket)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	p, err := a.peerFor(handshake.Identity{Instance: *t.Instance, Name: name})
	if err != nil {
		return nil, err
	} else if p.Name() != name {
		return nil, errs.New(errs.ErrDenied, "that instance is named %q", p.Name())
	}
	p.updateTarget(t)
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.session.Load(); s.id == "" && !s.dialing && p.err == nil {
		s.dialing = true
		s.dialers.Go(func() { p.dialFirst(s, t) })
	}
	return p, nil
}

func (p *Peer) dialFirst(s *session, at *conn.Target) {
	_, err := p.agent.connect(s.ctx, at)
	p.mu.Lock()
	defer p.mu.Unlock()
	// The other agent may have dialed meanwhile, and then the failure of this dial does not matter.
	s.dialing = false
	if err != nil && s.id == "" {
		p.endSession(errs.New(errs.ErrPeerLost, "cannot connect to %v: %s", at.Addresses, err.Error()))
	}
	p.startRedialing()
}

// Descriptor returns what a peer would get by opening the share. Whoever has it and can connect may use the share.
func (s *Share) Descriptor() wire.Descriptor { return *s.describe() }

// OpenDescriptor is Open for a descriptor that has come by other means. The owner checks it with each chunk, so a stale or
// false one gives a region whose copies fail. NICs use its remote keys only once the owner has said that the share is open.
func (p *Peer) OpenDescriptor(descriptor wire.Descriptor) *Region {
	return p.handleOf(p.regionOf(descriptor))
}

// StartNotify is Notify without the wait. It returns the request, which is under way.
func (p *Peer) StartNotify(ctx context.Context, channel uint8, message []byte) (*Request, error) {
	if message == nil {
		message = []byte{}
	}
	r := p.newRequest(kindNotify)
	return r, r.start(ctx, nil, channel, message, false)
}

// KeepPlace has the request's transfers go wholly before those that start later, where they would otherwise take turns. Equal
// transfers that take turns all end together, and leave the link idle until the next have started.
func (r *Request) KeepPlace() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keepsPlace = true
}
