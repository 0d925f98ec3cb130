package ferry

import "context"

// An EventKind says what an [Event] is about. Later releases may add more.
type EventKind uint8

// The kinds of event.
const (
	// PeerJoined means that there is a new peer, whichever side connected, or that a lost one has come back.
	PeerJoined EventKind = iota + 1
	// PeerLeft means that the peer has been lost or closed. Unless it joins again, no more
	// of its writes take effect, and all of its notifications have been queued.
	PeerLeft
	// CopyFailed means that the peer has started a write to this agent, or a read that was to notify it,
	// and that the transfer has failed or been cancelled. Its bytes may still arrive until the share is closed.
	// A transfer can fail after its notification has arrived, which has then been queued first.
	CopyFailed
)

// An Event reports a change in a peer, or a failed copy. It is how an agent that waits for a notification learns that none will come.
type Event struct {
	Kind EventKind
	Peer *Peer
	// Err is why the peer left or the copy failed.
	Err error
	// Share is the name of the first share in a failed copy, unless that has been closed.
	Share string
	// Notify is the notification of a failed copy, up to its first 1,024 bytes.
	Notify []byte
	// Missed is how many events have been dropped since the one before.
	Missed int
}

// NextEvent waits for the oldest event. One that is queued is returned even if ctx is done.
//
// A program need not call it. The agent keeps the latest 4,096 events, and of those at most 1,024 failed
// copies for each peer.
func (a *Agent) NextEvent(ctx context.Context) (Event, error) {
	e, err := a.impl.NextEvent(ctx)
	if err != nil {
		return Event{}, failed(err, "next event")
	}
	event := Event{Kind: EventKind(e.Kind), Peer: peerOf(e.Peer), Share: e.Share, Notify: e.Notification, Missed: e.Missed}
	switch event.Kind {
	case PeerLeft:
		event.Err = failed(e.Err, "peer %q", e.Peer.Name())
	case CopyFailed:
		event.Err = failed(e.Err, "a copy by peer %q", e.Peer.Name())
	}
	return event, nil
}
