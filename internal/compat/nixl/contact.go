package nixl

import (
	"errors"
	"maps"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// This file sends what is due to those who have fetched. One that is lost meanwhile gets it when it comes back.
// All but watch is called under the exchange's lock.

// A contact is what is due to one peer.
type contact struct {
	awaited    map[string]bool // labels
	withdrawal []byte          // or nil
}

// A reply is a message that is not known to have arrived.
type reply struct {
	*engine.Request
	owe func() // makes it due again
}

// meet adds a contact if it is new, and then drops those that have gone for good.
func (x *exchange) meet(peer *engine.Peer) *contact {
	if x.contacts[peer] == nil {
		maps.DeleteFunc(x.contacts, func(p *engine.Peer, _ *contact) bool { return !p.MayReturn() })
		x.contacts[peer] = &contact{awaited: make(map[string]bool)}
	}
	return x.contacts[peer]
}

// watch serves the contacts that come back.
func (x *exchange) watch() {
	for {
		event, err := x.engine.NextEvent(x.agent.ctx)
		if err != nil {
			return
		}
		if event.Kind == engine.PeerJoined {
			x.mu.Lock()
			x.review()
			x.catchUp(event.Peer)
			x.mu.Unlock()
		}
	}
}

// review forgets the replies that have arrived or failed. Those to a peer that was lost are due again.
func (x *exchange) review() {
	for peer, sent := range x.untaken {
		x.untaken[peer] = slices.DeleteFunc(sent, func(r reply) bool {
			done, err := r.Poll()
			if errors.Is(err, errs.ErrPeerLost) {
				r.owe()
			}
			return done
		})
		if len(x.untaken[peer]) == 0 {
			delete(x.untaken, peer)
		}
	}
}

// catchUp sends a withdrawal first, since whatever is published is newer.
func (x *exchange) catchUp(peer *engine.Peer) {
	c := x.contacts[peer]
	if c == nil || peer.Err() != nil {
		return
	}
	if message := c.withdrawal; message != nil {
		c.withdrawal = nil
		x.post(peer, message, func() { x.meet(peer).withdrawal = message })
	}
	for _, label := range slices.Collect(maps.Keys(c.awaited)) {
		if message := x.metadataFor(label); message != nil {
			delete(c.awaited, label)
			x.post(peer, message, func() { x.meet(peer).awaited[label] = true })
		}
	}
	if x.service == servesCurrent && len(c.awaited) == 0 { // it has no withdrawals to pass on
		delete(x.contacts, peer)
	}
}

// metadataFor returns the answer to a fetch, or nil if there is none yet.
func (x *exchange) metadataFor(label string) []byte {
	if x.service == servesCurrent {
		return append([]byte{askLoad}, x.agent.Metadata()...)
	}
	return x.published[label]
}

func (x *exchange) post(peer *engine.Peer, message []byte, owe func()) {
	switch sent, err := peer.StartNotify(x.agent.ctx, exchangeChannel, message); {
	case err == nil:
		x.untaken[peer] = append(x.untaken[peer], reply{sent, owe})
	case errors.Is(err, errs.ErrPeerLost):
		owe()
	case peer.Err() == nil:
		x.agent.log.Error("metadata could not be sent", "peer", peer.Name(), "cause", err)
	}
}
