package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the sender's side of notifications: their order, their flow control, and what becomes of them when a
// link breaks. Bytes can be sent twice, but a notification cannot, nor the bytes that it announces. So after a break a
// transfer whose notification has left is unacknowledged, until the peer says which ones it has delivered.

const (
	// readerGrace is how long a receiver has to take its first notification before a full queue is an error.
	readerGrace = time.Second
	// longStall is the wait for credit that is logged.
	longStall = 5 * time.Second
)

var (
	errNeverRead           = errs.New(errs.ErrLimit, "the peer's queue of notifications is full, and it has never taken one")
	errNotificationRefused = errors.New("the peer refused the notification, and its reason was lost with a connection")
)

// A notifier is part of a peer, and is guarded by its lock.
type notifier struct {
	// notifying is false only if none is queued. The first lane reads it without the lock.
	notifying     atomic.Bool
	notifications [wire.Channels]queue.Of[*Request]
	credit        [wire.Channels]credit
	sequences     [wire.Channels]sequence
	// watchingStalls says that a call to checkStalls is due.
	watchingStalls bool
}

// A sequence counts the notifications that have started on one channel, in the whole session.
type sequence struct {
	started uint64
	// unacknowledged lasts from a link's end until the peer's receipts have come on the next.
	unacknowledged bool
}

// credit is what the peer has given on one channel of the present link.
type credit struct {
	bytes int
	// unreadSince is when the peer said that it has notifications queued and has never taken one, or else zero.
	unreadSince time.Duration
	// stalledSince is when a notification first found too little credit, or zero if there has been enough since.
	stalledSince time.Duration
	wanted       int  // the cost of the latest notification that stalled
	logged       bool // that stall has been
}

func (c *credit) endStall() { c.stalledSince, c.logged = 0, false }

func (n *notifier) markNotifying() {
	if !n.notifying.Load() {
		n.notifying.Store(true)
	}
}

// stillNotifying reports whether any is queued.
func (n *notifier) stillNotifying() bool {
	for i := range n.notifications {
		if n.notifications[i].First() != nil {
			return true
		}
	}
	n.notifying.Store(false)
	return false
}

// The next four are called under the request's lock too.

// startNotification reports whether a channel's oldest may go: every byte of its copy is known to be in place, or will be
// counted by the owner, and there is credit. It fails the transfer if waiting for credit would be in vain.
func (p *Peer) startNotification(r *Request) bool {
	if (r.completed < r.size && (r.serial == 0 || r.issued < r.size)) || r.working {
		return false
	}
	if p.charge(r) {
		return true
	}
	c, now := &p.credit[r.channel], clock.Now()
	c.wanted = wire.NotificationCost(len(r.notification))
	if c.stalledSince == 0 {
		c.stalledSince = now
	}
	if c.unreadSince != 0 && now-c.unreadSince >= readerGrace {
		r.fail(errNeverRead)
	} else if !p.watchingStalls {
		p.watchingStalls = true
		time.AfterFunc(readerGrace/4, p.checkStalls)
	}
	return false
}

// piggyback saves a round trip, by sending a short notification with the only chunk of a write. The owner
// delivers it once that chunk is in place.
func (p *Peer) piggyback(r *Request) bool {
	if r.bulk || r.serial != 0 || r.plan.HasStores() || len(r.notification) > wire.MaxPiggyback || p.notifications[r.channel].First() != &r.notifyEntry || !p.charge(r) {
		return false
	}
	r.notifyPending = false
	r.notifyEntry.Leave()
	return true
}

// charge starts a notification, if there is credit for it.
func (p *Peer) charge(r *Request) bool {
	c, cost := &p.credit[r.channel], wire.NotificationCost(len(r.notification))
	if c.bytes < cost {
		return false
	}
	c.bytes -= cost
	c.endStall()
	p.sequences[r.channel].started++
	r.sequenceNumber = p.sequences[r.channel].started
	return true
}

// explainStall adds to the error of a transfer's context, if all that the transfer lacked was credit.
func (p *Peer) explainStall(r *Request) {
	if !r.notifyPending || r.notifySent > 0 || r.completed < r.size || !errors.Is(r.err, r.ctx.Err()) {
		return
	}
	if stalled := p.stalledFor(r.channel); stalled > 0 {
		r.err = fmt.Errorf("waiting for room in the peer's queue of notifications, which has been full for %v: %w", stalled.Round(time.Millisecond), r.err)
	}
}

// checkStalls logs the long ones, and has the lane try again.
func (p *Peer) checkStalls() {
	p.mu.Lock()
	var waited time.Duration
	for channel := range p.credit {
		c := &p.credit[channel]
		if stalled := p.stalledFor(uint8(channel)); stalled >= longStall && !c.logged && p.notifications[channel].First() != nil {
			waited, c.logged = stalled, true
		}
	}
	p.watchingStalls = false
	if p.link != nil {
		p.link.first.wake()
	}
	p.mu.Unlock()
	if waited > 0 {
		p.agent.config.Logger.Warn("waiting for room in the peer's queue of notifications", "peer", p.Name(), "for", waited.Round(time.Second))
	}
}

// stalledFor returns how long the peer's queue has been full, or zero. The wait for a session's first credit does not count.
func (p *Peer) stalledFor(channel uint8) time.Duration {
	if since := p.credit[channel].stalledSince; since != 0 && p.sequences[channel].started > 0 {
		return clock.Now() - since
	}
	return 0
}

// refund undoes the latest charge, for a notification that never left.
func (p *Peer) refund(r *Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.credit[r.channel].bytes += wire.NotificationCost(len(r.notification))
	p.sequences[r.channel].started--
}

// addCredit takes what the peer returns.
func (p *Peer) addCredit(header wire.Header, receipts wire.Receipts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sessionConfirmed = true
	p.forgetOldWrites()
	p.acknowledge(header.Channel, receipts)
	c := &p.credit[header.Channel]
	c.bytes += int(header.Arg)
	if c.bytes >= c.wanted {
		c.endStall() // the notification may have been given up, and then no charge would
	}
	if header.Flags&wire.FlagUnread == 0 {
		c.unreadSince = 0
	} else if c.unreadSince == 0 {
		c.unreadSince = clock.Now()
	}
}

// rewindNotifications follows a link's end. Those that had started go back to the front of their queues.
func (p *Peer) rewindNotifications() {
	p.credit = [wire.Channels]credit{}
	for i := range p.sequences {
		p.sequences[i].unacknowledged = true
	}
	var started []*Request
	for e := p.active.First(); e != nil; e = e.Next() {
		if r := e.Value; r.sequenceNumber != 0 && !r.detached {
			started = append(started, r)
		}
	}
	slices.SortFunc(started, func(r, s *Request) int { return cmp.Compare(s.sequenceNumber, r.sequenceNumber) })
	for _, r := range started {
		r.mu.Lock()
		r.notifyPending, r.notifySent = true, 0
		r.mu.Unlock()
		r.notifyEntry.Leave()
		p.notifications[r.channel].PushFront(&r.notifyEntry, r)
		p.markNotifying()
	}
}

// unacknowledged is for a transfer that has bytes to issue, whose notification can have started only early, or on an earlier link.
func (r *Request) unacknowledged() bool { return r.sequenceNumber != 0 && r.serial == 0 }

// acknowledge follows each return of credit. No notification leaves before a link's first, so by then the peer's
// receipts are final.
func (p *Peer) acknowledge(channel uint8, receipts wire.Receipts) {
	s := &p.sequences[channel]
	if !s.unacknowledged {
		return
	}
	for e := p.notifications[channel].First(); e != nil; {
		r := e.Value
		e = e.Next()
		r.mu.Lock()
		switch {
		case r.sequenceNumber == 0 || r.sequenceNumber > receipts.Started:
			r.sequenceNumber = 0
		case receipts.HasDelivered(r.sequenceNumber): // only the reply was lost
			r.issued, r.completed, r.notifyPending = r.size, r.size, false
			r.notifyEntry.Leave()
		default: // to send it again would put it out of order, so only the write that it came with goes, to fetch the reason
			r.sequenceNumber, r.notifyPending, r.notifyRefused = 0, false, true
			r.notifyEntry.Leave()
			if r.issued == r.size {
				r.fail(errNotificationRefused)
			}
		}
		r.mu.Unlock()
		r.concludeLocked()
	}
	*s = sequence{started: receipts.Started}
	p.link.wakeAll()
}
