package ferry

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/engine"
)

// A Notification is a message from a peer.
type Notification struct {
	// From is usable, even if this agent never called Connect.
	From *Peer
	// Data belongs to the receiver.
	Data []byte
}

// Notify sends a message of at most 4 MiB, which it copies. Success means that the message is queued at
// the receiver. After an error it may have been queued, but never twice.
//
// Notifications to one peer arrive in the order of the calls that made them, here or with
// [CopyOptions], so one waits for the copies of those before it.
//
// Each sender may have 8 MiB queued, where a message counts as 256 bytes more than its length. A full
// queue makes that sender wait, and holds up no other traffic. If the receiver has never taken a
// notification, though one has been there for a second, a full queue is [ErrLimit] instead.
func (p *Peer) Notify(ctx context.Context, msg []byte) error {
	if err := p.impl.Notify(ctx, engine.ApplicationChannel, msg); err != nil {
		return failed(err, "notify peer %q", p.Name())
	}
	return nil
}

// NextNotification waits for the oldest message from any peer. Queued messages outlive their sender. One
// that is queued is returned even if ctx is done, which is the way to poll.
//
// The queue is the application's alone. A library that shares the agent uses [Agent.Handle].
func (a *Agent) NextNotification(ctx context.Context) (Notification, error) {
	notification, err := a.impl.NextNotification(ctx, engine.ApplicationChannel)
	if err != nil {
		return Notification{}, failed(err, "next notification")
	}
	return Notification{peerOf(notification.From), notification.Data}, nil
}
