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

// quota is the credit that one peer has on one channel. It covers the largest note twice, since one
// that was cancelled half-way is refunded only when the next one starts.
var quota = 2 * wire.NotificationCost(wire.MaxNotification)

const briskWait = 100 * time.Microsecond

// A Notification is a message from a peer.
type Notification struct {
	From *Peer
	Data []byte
	next *Notification
}

// An inbox is the queue of one channel. A peer sends only on credit, so a note always has room, and a
// full queue holds up no lane.
type inbox struct {
	mu          sync.Mutex
	open        bool // it has a reader, so credit may be granted
	everTaken   bool
	first, last *Notification
	queued      int // the cost of all the notes
	waiting     int
	ready       chan struct{}

	delivered atomic.Uint64 // how many notes have ever been queued

	filled atomic.Bool // first is not nil
	// latest is the lane that the last note came by. A reader drives it if the last wait was brief, since that costs less
	// than being woken.
	latest *lane
	brisk  bool
}

// An creditState is one peer's standing with one inbox, under that inbox's lock.
type creditState struct {
	held    int  // by its notes that are queued or arriving
	granted int  // to it on the present link, and not yet used
	told    bool // it has had a grant on the present link
	warned  bool // the latest of those had wire.FlagUnread
}

// returnDue batches credit, unless the peer may be waiting for it.
func (a *creditState) returnDue() bool {
	free := quota - a.held - a.granted
	return free >= quota/8 || (free > 0 && a.granted < wire.NotificationCost(wire.MaxNotification))
}

// admit takes the credit for a note that starts to arrive, which may make a grant due.
func (q *inbox) admit(a *creditState, size int) (returnDue bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	cost := wire.NotificationCost(size)
	if size > wire.MaxNotification || cost > a.granted {
		return false, wire.Violation("a note of %d bytes on credit of %d", size, a.granted)
	}
	a.granted -= cost
	a.held += cost
	return a.returnDue(), nil
}

// refund is for a note that was admitted and will not be delivered.
func (q *inbox) refund(a *creditState, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	a.held -= wire.NotificationCost(size)
}

// returnCredit returns the credit to send to the peer, and whether a frame is due. A link's first is due even
// with no credit, for the sake of its count, and so is one whose flags have changed.
func (q *inbox) returnCredit(a *creditState) (credit int, flags wire.Flags, due bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.open {
		return 0, 0, false
	}
	credit = quota - a.held - a.granted
	unread := q.first != nil && !q.everTaken
	if unread {
		flags = wire.FlagUnread
	}
	due = credit > 0 || !a.told || unread != a.warned
	a.granted, a.told, a.warned = a.granted+credit, true, unread
	return credit, flags, due
}

// revoke takes back the credit that was granted on a link that has stopped.
func (q *inbox) revoke(a *creditState) {
	q.mu.Lock()
	defer q.mu.Unlock()
	a.granted, a.told, a.warned, q.latest = 0, false, false, nil
}

// deliver queues an admitted note, and reports whether that woke a parked goroutine.
func (q *inbox) deliver(n *Notification, by *lane, a *creditState) (woke, returnDue bool) {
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
	q.queued += wire.NotificationCost(len(n.Data))
	return q.wakeOne(), !q.everTaken && !a.warned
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
		link.lanes[0].out.queueControl(controlCredit << channel)
	}
}

// unread returns the cost of all the queued notes.
func (a *Agent) unread() (queued int) {
	for i := range a.inboxes {
		q := &a.inboxes[i]
		q.mu.Lock()
		queued += q.queued
		q.mu.Unlock()
	}
	return queued
}

// NextNotification returns the oldest note of a channel. One that is queued is returned even if ctx is done.
func (a *Agent) NextNotification(ctx context.Context, channel uint8) (*Notification, error) {
	q := &a.inboxes[channel]
	q.mu.Lock()
	if l := q.latest; q.first == nil && q.brisk && l != nil && ctx.Err() == nil {
		q.mu.Unlock()
		l.progressUntil(&q.filled, ctx.Done(), aNotification)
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
		q.brisk = clock.Now()-parked < briskWait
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
	cost, account := wire.NotificationCost(len(n.Data)), &n.From.inboxCredit[channel]
	q.queued -= cost
	account.held -= cost
	returnDue, isFirst := account.returnDue(), !q.everTaken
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
