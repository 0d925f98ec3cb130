package weights

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry"
)

// An outbox sends messages in the background. It holds at most one for each peer, so a frozen peer holds nobody up.
type outbox struct {
	topic string
	from  *contact

	mu sync.Mutex
	// waiting has an entry while a goroutine is sending to the peer, which is nil if nothing more is to be sent.
	waiting map[*ferry.Peer]*message
	empty   chan struct{} // if not nil, it is closed when waiting has no entry
}

// post lets set change the next message to a peer. What it points the message at must not change afterwards.
func (o *outbox) post(to *ferry.Peer, set func(*message)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	next, sending := o.waiting[to]
	if next == nil {
		next = &message{From: *o.from}
		o.waiting[to] = next
	}
	next.Bye = false
	set(next)
	if !sending {
		go o.send(to)
	}
}

func (o *outbox) bye(to *ferry.Peer) { o.post(to, func(m *message) { m.Bye = true }) }

// send may outlast the member, so that a slow peer still gets its goodbye. It ends with the peer at the latest.
func (o *outbox) send(to *ferry.Peer) {
	for next := o.take(to); next != nil; next = o.take(to) {
		encoded, err := json.Marshal(next)
		for again := err == nil; again; {
			err := to.Send(context.Background(), o.topic, encoded)
			again = errors.Is(err, ferry.ErrPeerLost) && to.Err() == nil // only the connection has broken
		}
	}
}

func (o *outbox) take(to *ferry.Peer) *message {
	o.mu.Lock()
	defer o.mu.Unlock()
	next := o.waiting[to]
	o.waiting[to] = nil
	if next == nil {
		delete(o.waiting, to)
	}
	if len(o.waiting) == 0 && o.empty != nil {
		close(o.empty)
		o.empty = nil
	}
	return next
}

// flush gives the last messages a moment to leave, since the agent may be closed next.
func (o *outbox) flush() {
	o.mu.Lock()
	empty, sending := make(chan struct{}), len(o.waiting) > 0
	o.empty = empty
	o.mu.Unlock()
	if sending {
		select {
		case <-empty:
		case <-time.After(time.Second):
		}
	}
}
