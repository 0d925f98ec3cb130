package nixl

import (
	"errors"
	"maps"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine"
)

// The rest of the exchange serves subscribers. One that is lost gets its pending messages when it comes back. All
// methods below but watch need the exchange's lock.

// A subscriber is a peer that has fetched metadata, with the messages that are pending for it.
type subscriber struct {
	pendingLabels map[string]bool
	invalidation  []byte // or nil
}

// A reply is a message that is not known to have arrived.
type reply struct {
	*engine.Request
	requeue func() // makes it pending again
}

// subscribe returns the peer's subscriber. Adding a new one drops those whose peers cannot come back.
func (x *exchange) subscribe(peer *engine.Peer) *subscriber {
	if x.subscribers[peer] == nil {
		maps.DeleteFunc(x.subscribers, func(p *engine.Peer, _ *subscriber) bool { return !p.MayReturn() })
		x.subscribers[peer] = &subscriber{pendingLabels: make(map[string]bool)}
	}
	return x.subscribers[peer]
}

// watch serves the subscribers that come back.
func (x *exchange) watch() {
	for {
		event, err := x.engine.NextEvent(x.agent.ctx)
		if err != nil {
			return
		}
		if event.Kind == engine.PeerJoined {
			x.mu.Lock()
			x.reapReplies()
			x.sendPending(event.Peer)
			x.mu.Unlock()
		}
	}
}

// reapReplies forgets the replies that have arrived or failed. Those to a peer that was lost are requeued.
func (x *exchange) reapReplies() {
	for peer, sent := range x.unacknowledged {
		x.unacknowledged[peer] = slices.DeleteFunc(sent, func(r reply) bool {
			done, err := r.Poll()
			if errors.Is(err, errs.ErrPeerLost) {
				r.requeue()
			}
			return done
		})
		if len(x.unacknowledged[peer]) == 0 {
			delete(x.unacknowledged, peer)
		}
	}
}

// sendPending sends an invalidation first, since whatever is published is newer.
func (x *exchange) sendPending(peer *engine.Peer) {
	c := x.subscribers[peer]
	if c == nil || peer.Err() != nil {
		return
	}
	if message := c.invalidation; message != nil {
		c.invalidation = nil
		x.post(peer, message, func() { x.subscribe(peer).invalidation = message })
	}
	for _, label := range slices.Collect(maps.Keys(c.pendingLabels)) {
		if message := x.metadataFor(label); message != nil {
			delete(c.pendingLabels, label)
			x.post(peer, message, func() { x.subscribe(peer).pendingLabels[label] = true })
		}
	}
	if x.service == servesCurrent && len(c.pendingLabels) == 0 { // it sends no invalidations
		delete(x.subscribers, peer)
	}
}

// metadataFor returns the answer to a fetch, or nil if there is none yet.
func (x *exchange) metadataFor(label string) []byte {
	if x.service == servesCurrent {
		return append([]byte{msgLoad}, x.agent.Metadata()...)
	}
	return x.published[label]
}

func (x *exchange) post(peer *engine.Peer, message []byte, requeue func()) {
	switch sent, err := peer.StartNotify(x.agent.ctx, exchangeChannel, message); {
	case err == nil:
		x.unacknowledged[peer] = append(x.unacknowledged[peer], reply{sent, requeue})
	case errors.Is(err, errs.ErrPeerLost):
		requeue()
	case peer.Err() == nil:
		x.agent.log.Error("metadata could not be sent", "peer", peer.Name(), "cause", err)
	}
}
