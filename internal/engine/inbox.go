package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// ApplicationChannel carries the user's notifications. The other channels are for Ferry's own
// protocols, which a full application queue must not hold up.
const ApplicationChannel = 0

// quota is the credit that one peer has on one channel. It covers the largest notification twice, since one
// that was cancelled half-way is refunded only when the next one starts.
var quota = 2 * wire.NotificationCost(wire.MaxNotification)

const shortWait = 100 * time.Microsecond

// A Notification is a message from a peer.
type Notification struct {
	From *Peer
	Data []byte
	next *Notification
}

// newNotification takes one allocation for the usual sizes.
func newNotification(from *Peer, size int) *Notification {
	const room = 88
	if size > room {
		return &Notification{From: from, Data: make([]byte, size)}
	}
	n := new(struct {
		Notification
		data [room]byte
	})
	n.From, n.Data = from, n.data[:size:size]
	return &n.Notification
}

// An inbox is the queue of one channel. A peer sends only on credit, so a notification always has room, and a
// full queue holds up no lane.
type inbox struct {
	mu          sync.Mutex
	open        bool // it has a reader, so peers may be given credit
	everTaken   bool
	first, last *Notification
	queued      int // the cost of all the notifications
	waiting     int
	ready       chan struct{}
	watcher     Watcher // or nil

	delivered atomic.Uint64 // how many notifications have ever been queued

	filled atomic.Bool // first is not nil
	// latest is the lane that the last notification came by. A reader polls it if the last wait was short, since that costs less
	// than being woken.
	latest        *lane
	lastWaitShort bool
}

// A creditState is one peer's credit with one inbox, under that inbox's lock.
type creditState struct {
	held       int  // by its notifications that are queued or arriving
	granted    int  // to it on the present link, and not yet used
	sentAny    bool // it has had a credit frame on the present link
	sentUnread bool // the latest of those had wire.FlagUnread
}

// returnDue batches credit, unless the peer may be waiting for it.
func (c *creditState) returnDue() bool {
	free := quota - c.held - c.granted
	return free >= quota/8 || (free > 0 && c.granted < wire.NotificationCost(wire.MaxNotification))
}

// admit takes the credit for a notification that starts to arrive, which may make a return of credit due.
func (q *inbox) admit(c *creditState, size int) (returnDue bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	cost := wire.NotificationCost(size)
	if size > wire.MaxNotification || cost > c.granted {
		return false, wire.Violation("a notification of %d bytes on credit of %d", size, c.granted)
	}
	c.granted -= cost
	c.held += cost
	return c.returnDue(), nil
}

// refund is for a notification that was admitted and will not be delivered.
func (q *inbox) refund(c *creditState, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c.held -= wire.NotificationCost(size)
}

// returnCredit returns the credit to send to the peer, and whether a frame is due. A link's first is due even
// with no credit, for the sake of its count, and so is one whose flags have changed.
func (q *inbox) returnCredit(c *creditState) (credit int, flags wire.Flags, due bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.open {
		return 0, 0, false
	}
	credit = quota - c.held - c.granted
	unread := q.first != nil && !q.everTaken
	if unread {
		flags = wire.FlagUnread
	}
	due = credit > 0 || !c.sentAny || unread != c.sentUnread
	c.granted, c.sentAny, c.sentUnread = c.granted+credit, true, unread
	return credit, flags, due
}

// revoke takes back the credit that was granted on a link that has stopped.
func (q *inbox) revoke(c *creditState) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c.granted, c.sentAny, c.sentUnread, q.latest = 0, false, false, nil
}

// deliver queues an admitted notification, and reports whether that woke a parked goroutine.
func (q *inbox) deliver(n *Notification, by *lane, c *creditState) (woke, returnDue bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.last == nil {
		q.first = n
		q.filled.Store(true)
	} else {
		q.last.next = n
	}
	q.last, q.latest = n, by
	q.delivered.Add(1)
	tellReady(&q.watcher)
	q.queued += wire.NotificationCost(len(n.Data))
	return q.wakeOne(), !q.everTaken && !c.sentUnread
}

func (q *inbox) wakeOne() bool {
	if q.waiting == 0 || q.first == nil {
		return false
	}
	select {
	case q.ready <- struct{}{}:
	default:
	}
	return true
}

// OpenChannel lets peers send on a channel. Until then they get no credit for it, so they cannot fill
// a queue that nobody reads.
func (a *Agent) OpenChannel(channel uint8) {
	q := &a.inboxes[channel]
	q.mu.Lock()
	q.open = true
	q.mu.Unlock()
	a.returnCreditToAll(channel)
}

func (a *Agent) returnCreditToAll(channel uint8) {
	for _, p := range a.Peers() {
		p.returnCreditLater(channel)
	}
}

func (p *Peer) returnCreditLater(channel uint8) {
	if link := p.currentLink(); link != nil {
		link.first.out.queueControl(controlCredit << channel)
	}
}

// unread returns the cost of all the queued notifications.
func (a *Agent) unread() (queued int) {
	for i := range a.inboxes {
		q := &a.inboxes[i]
		q.mu.Lock()
		queued += q.queued
		q.mu.Unlock()
	}
	return queued
}

// NextNotification returns the oldest notification of a channel. One that is queued is returned even if ctx is done.
func (a *Agent) NextNotification(ctx context.Context, channel uint8) (*Notification, error) {
	q := &a.inboxes[channel]
	q.mu.Lock()
	if l := q.latest; q.first == nil && q.lastWaitShort && l != nil && ctx.Err() == nil {
		q.mu.Unlock()
		l.progressUntil(q.filled.Load, ctx.Done(), aNotification)
		q.mu.Lock()
	}
	for q.first == nil && ctx.Err() == nil && !a.tasks.Closing() {
		q.waiting++
		q.mu.Unlock()
		parked := clock.Now()
		select {
		case <-q.ready:
		case <-ctx.Done():
		case <-a.ctx.Done():
		}
		q.mu.Lock()
		q.waiting--
		q.lastWaitShort = clock.Now()-parked < shortWait
	}
	n := q.first
	if closed := a.tasks.Closing(); closed || n == nil {
		q.mu.Unlock()
		if closed {
			return nil, errAgentClosed
		}
		return nil, ctx.Err()
	}
	q.first, n.next = n.next, nil
	if q.first == nil {
		q.last = nil
		q.filled.Store(false)
	}
	cost, state := wire.NotificationCost(len(n.Data)), &n.From.inboxCredit[channel]
	q.queued -= cost
	state.held -= cost
	returnDue, isFirst := state.returnDue(), !q.everTaken
	q.everTaken = true
	q.wakeOne()
	q.mu.Unlock()

	if isFirst {
		a.returnCreditToAll(channel)
	} else if returnDue {
		n.From.returnCreditLater(channel)
	}
	return n, nil
}
