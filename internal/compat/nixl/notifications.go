package nixl

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/engine"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Both limits are in [wire.NotificationCost], which is a notification's length plus 256 bytes.
const (
	inboxLimit  = 256 << 20
	outboxLimit = 16 << 20 // for each peer
	// drainPeriod is how long a sender can be kept waiting by a program that does not take its notifications.
	drainPeriod = 100 * time.Millisecond
)

// A Notification is a message that has arrived.
type Notification struct {
	From string
	Data []byte
}

// An inbox holds notifications taken from the engine, whose own queue would block senders when full.
type inbox struct {
	mu          sync.Mutex
	queue       []Notification
	cost, limit int
	dropped     int
	watcher     engine.Watcher // or nil
}

// expired makes NextNotification return without waiting.
var expired = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// Notifications takes every notification that has arrived, oldest first.
func (a *Agent) Notifications() []Notification {
	in := &a.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	a.drain()
	all := in.queue
	in.queue, in.cost = nil, 0
	return all
}

// WatchNotifications is [engine.Agent.WatchNotifications] for what Notifications takes.
func (a *Agent) WatchNotifications(w engine.Watcher) {
	in := &a.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.queue) == 0 {
		in.watcher = w
		a.engine.WatchNotifications(w)
	}
}

// drainLoop polls. A goroutine that blocked could have a notification in hand when Notifications is called.
func (a *Agent) drainLoop() {
	for clock.Sleep(a.ctx, drainPeriod) {
		a.inbox.mu.Lock()
		a.drain()
		a.inbox.mu.Unlock()
	}
}

func (a *Agent) drain() {
	for taken := 0; taken < inboxLimit; {
		notification, err := a.engine.NextNotification(expired, engine.ApplicationChannel)
		if err != nil {
			return
		}
		taken += wire.NotificationCost(len(notification.Data))
		a.enqueue(Notification{notification.From.Name(), notification.Data})
	}
}

// enqueue adds a notification to the inbox. It logs the first drop, and then each doubling of their number.
func (a *Agent) enqueue(notification Notification) {
	in := &a.inbox
	in.queue, in.cost = append(in.queue, notification), in.cost+wire.NotificationCost(len(notification.Data))
	for in.cost > in.limit {
		in.cost -= wire.NotificationCost(len(in.queue[0].Data))
		in.queue[0], in.queue = Notification{}, in.queue[1:]
		in.dropped++
		if in.dropped&(in.dropped-1) == 0 {
			a.log.Warn("notifications are not being taken, so the oldest are dropped", "dropped", in.dropped)
		}
	}
}

// An outbox holds the notifications to one peer that are not known to have arrived.
type outbox struct {
	mu     sync.Mutex
	posted []posted
	cost   int
}

type posted struct {
	*engine.Request
	cost int
}

// Notify sends a message to an agent that has been added, or to this one. It waits only if that peer's outbox is full.
// If ctx ends that wait, nothing has been sent.
func (a *Agent) Notify(ctx context.Context, name string, message []byte) error {
	if name == a.engine.Name() {
		return a.notifySelf(message)
	}
	r, err := a.remote(name)
	if err != nil {
		return err
	}
	out := a.outboxTo(r.peer)
	out.mu.Lock()
	for oldest := a.oldestIfFull(out, r.peer); oldest != nil; oldest = a.oldestIfFull(out, r.peer) {
		out.mu.Unlock() // so that each caller can give up by itself
		select {
		case <-oldest.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
		out.mu.Lock()
	}
	defer out.mu.Unlock()
	request, err := r.peer.StartNotify(a.ctx, engine.ApplicationChannel, message)
	if err == nil {
		cost := wire.NotificationCost(len(message))
		out.posted, out.cost = append(out.posted, posted{request, cost}), out.cost+cost
	}
	return err
}

// oldestIfFull forgets the notifications that have arrived or failed. If the outbox is still full, it returns the oldest.
func (a *Agent) oldestIfFull(out *outbox, to *engine.Peer) *engine.Request {
	for len(out.posted) > 0 {
		oldest := out.posted[0]
		switch done, err := oldest.Poll(); {
		case !done && out.cost < outboxLimit:
			return nil
		case !done:
			return oldest.Request
		case err != nil && to.Err() == nil: // or else the caller is about to get that error
			a.log.Warn("a notification may not have arrived", "peer", to.Name(), "cause", err)
		}
		out.posted[0], out.posted, out.cost = posted{}, out.posted[1:], out.cost-oldest.cost
	}
	return nil
}

func (a *Agent) outboxTo(peer *engine.Peer) *outbox {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.outboxes[peer] == nil {
		// A lost peer's notifications have all failed, so it needs no outbox until it comes back.
		maps.DeleteFunc(a.outboxes, func(p *engine.Peer, _ *outbox) bool { return p.Err() != nil })
		a.outboxes[peer] = new(outbox)
	}
	return a.outboxes[peer]
}

func (a *Agent) notifySelf(message []byte) error {
	switch {
	case a.ctx.Err() != nil:
		return errClosed
	case len(message) > wire.MaxNotification:
		return errs.New(errs.ErrLimit, "a notification of %d bytes is longer than %d", len(message), wire.MaxNotification)
	}
	a.inbox.mu.Lock()
	defer a.inbox.mu.Unlock()
	a.enqueue(Notification{a.engine.Name(), bytes.Clone(message)})
	if w := a.inbox.watcher; w != nil {
		w.Ready()
	}
	return nil
}

// flush waits a little for the last notification to each peer, which follows the others.
func (a *Agent) flush() {
	defer time.AfterFunc(flushTimeout, a.cancel).Stop()
	a.mu.Lock()
	outboxes := slices.Collect(maps.Values(a.outboxes))
	a.mu.Unlock()
	for _, out := range outboxes {
		out.mu.Lock()
		if n := len(out.posted); n > 0 {
			_ = out.posted[n-1].Wait() // there is nobody left to tell
		}
		out.mu.Unlock()
	}
}
