package main

// #include "exports.h"
import "C"

import (
	"context"
	"errors"
	"runtime"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
)

// A message is an event, or a notification in the form of an event of kind zero.
type message struct{ ferry.Event }

func (*message) typeName() string { return "message" }
func (*message) Close() error     { return nil }

// A peeked is a message that has left the agent's queue, and stays in an inbox until it is taken.
type peeked struct {
	message
	inbox               *inbox
	notificationsBefore uint64 // for an event, how many notifications arrived before it
}

// A source is one inbox, or both.
type source interface {
	// peek waits for the oldest message, and leaves it there. One that has arrived is returned even if ctx is done.
	peek(ctx context.Context) (*peeked, error)
}

// receive is peek, but takes the message.
func receive(ctx context.Context, from source) (*message, error) {
	for {
		oldest, err := from.peek(ctx)
		if err != nil {
			return nil, err
		}
		if oldest.inbox.take(oldest) {
			return &oldest.message, nil
		}
	}
}

// An inbox adds to one of an agent's queues a way to wait for a message without taking it.
type inbox struct {
	next    func(context.Context) (*peeked, error)
	reading chan struct{} // a lock around next, so that messages stay in order

	mu     sync.Mutex
	oldest *peeked // or nil
	taken  uint64
}

func newInbox(next func(context.Context) (*peeked, error)) *inbox {
	return &inbox{next: next, reading: make(chan struct{}, 1)}
}

func (b *inbox) peek(ctx context.Context) (*peeked, error) {
	select {
	case b.reading <- struct{}{}:
	default:
		select {
		case b.reading <- struct{}{}:
		case <-ctx.Done():
			if oldest := b.getOldest(); oldest != nil {
				return oldest, nil
			}
			return nil, ctx.Err()
		}
	}
	defer func() { <-b.reading }()
	if oldest := b.getOldest(); oldest != nil {
		return oldest, nil
	}
	oldest, err := b.next(ctx)
	if err != nil {
		return nil, err
	}
	oldest.inbox = b
	b.setOldest(oldest)
	return oldest, nil
}

// whileEmpty calls f, unless the inbox has a message or someone may be moving one into it.
func (b *inbox) whileEmpty(f func()) {
	select {
	case b.reading <- struct{}{}:
		defer func() { <-b.reading }()
		if b.getOldest() == nil {
			f()
		}
	default:
	}
}

func (b *inbox) setOldest(oldest *peeked) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.oldest = oldest
}

func (b *inbox) getOldest() *peeked {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.oldest
}

// take fails if another thread has taken that message first.
func (b *inbox) take(oldest *peeked) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.oldest != oldest {
		return false
	}
	b.oldest = nil
	b.taken++
	return true
}

func (b *inbox) hasDelivered(count uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.taken >= count
}

// inboxes are an agent's two. As one source they give their messages in the order of arrival, so that a peer's last
// notification comes before its PeerLeft event, and neither kind can starve the other.
type inboxes struct{ notifications, events *inbox }

func inboxesOf(a *ferry.Agent) inboxes {
	return inboxes{
		notifications: newInbox(func(ctx context.Context) (*peeked, error) {
			notification, err := a.NextNotification(ctx)
			return &peeked{message: message{ferry.Event{Peer: notification.From, Notify: notification.Data}}}, err
		}),
		events: newInbox(func(ctx context.Context) (*peeked, error) {
			event, err := a.NextEvent(ctx)
			return &peeked{message: message{event}, notificationsBefore: hook.Follow(a).NotificationsBeforeEvent()}, err
		}),
	}
}

func (both inboxes) peek(ctx context.Context) (*peeked, error) {
	now, stop := context.WithCancel(ctx)
	stop()
	for {
		// In this order, an event that arrived before the notification is seen too.
		notification, notificationErr := both.notifications.peek(now)
		event, eventErr := both.events.peek(now)
		switch {
		case errors.Is(notificationErr, ferry.ErrClosed):
			return nil, notificationErr
		case errors.Is(eventErr, ferry.ErrClosed):
			return nil, eventErr
		case event != nil && both.notifications.hasDelivered(event.notificationsBefore):
			return event, nil
		case notification != nil:
			return notification, nil
		case event != nil:
			runtime.Gosched() // an earlier notification has just arrived, or another waiter is moving it to its inbox
		case ctx.Err() != nil:
			return nil, ctx.Err()
		default:
			both.awaitEither(ctx)
		}
	}
}

func (both inboxes) awaitEither(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	var waits sync.WaitGroup
	defer waits.Wait()
	waits.Go(func() {
		defer stop()
		_, _ = both.events.peek(ctx)
	})
	defer stop()
	_, _ = both.notifications.peek(ctx)
}

// close drops the peeked messages, as the agent has dropped the rest.
func (both inboxes) close() {
	both.notifications.setOldest(nil)
	both.events.setOldest(nil)
}

func sourceOf(handle C.ferry_agent, which C.int32_t) source {
	both := lookUp[*agent](handle).inboxes
	switch which {
	case C.FERRY_NOTIFICATION_INBOX:
		return both.notifications
	case C.FERRY_EVENT_INBOX:
		return both.events
	case C.FERRY_BOTH_INBOXES:
	default:
		refuse(errInvalid, "there is no inbox %d", which)
	}
	return both
}

//export ferry_receive
func ferry_receive(handle C.ferry_agent, which C.int32_t, timeout C.int64_t, out *C.ferry_message, from *C.ferry_peer) C.ferry_status {
	return call(func() error {
		nonNull(out, "message")
		ctx, stop := timeoutContext(timeout)
		defer stop()
		m, err := receive(ctx, sourceOf(handle, which))
		if errors.Is(err, context.DeadlineExceeded) {
			a := lookUp[*agent](handle)
			a.inboxes.notifications.whileEmpty(func() { hook.Follow(a.Agent).WatchNotifications(cached(handle)) })
			return errPending
		} else if err != nil {
			return err
		}
		if from == nil {
			return newHandle(out, m)
		}
		var both [2]C.ferry_handle
		if err := newHandles(both[:], []object{m, &peer{m.Peer}}); err != nil {
			return err
		}
		*out, *from = both[0], both[1]
		return nil
	})
}

//export ferry_expect
func ferry_expect(handle C.ferry_agent, which C.int32_t, out *C.ferry_task) C.ferry_status {
	return call(func() error {
		from := sourceOf(handle, which)
		return begin(out, func(ctx context.Context) (object, error) {
			_, err := from.peek(ctx)
			if errors.Is(err, ferry.ErrClosed) { // the cache learns of that only once the handle has been closed
				cached(handle).Ready()
			}
			return nil, err
		})
	})
}
