package engine

import (
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the sender's side of the flow control for notes, under the peer's lock.

const (
	// readerGrace is how long a receiver has to take its first note before a full queue is an error.
	readerGrace = time.Second
	// longStall is the wait for credit that is logged.
	longStall = 5 * time.Second
)

var errNeverRead = errs.New(errs.ErrLimit, "the peer's queue of notifications is full, and it has never taken one")

// credit is what the peer has granted on one channel of the present link.
type credit struct {
	bytes int
	// unreadSince is when the peer said that it has notes queued and has never taken one, or else zero.
	unreadSince time.Duration
	// stalledSince is when a note first found too little credit, or zero if there has been enough since.
	stalledSince time.Duration
	wanted       int  // the cost of the latest note that stalled
	logged       bool // that stall has been
}

func (c *credit) endStall() { c.stalledSince, c.logged = 0, false }

// charge starts a note, if there is credit for it.
func (p *Peer) charge(r *Request) bool {
	c, cost := &p.credit[r.channel], wire.NotificationCost(len(r.notification))
	if c.bytes < cost {
		return false
	}
	c.bytes -= cost
	c.endStall()
	p.sequences[r.channel].started++
	r.ordinal = p.sequences[r.channel].started
	return true
}

// stall follows a charge that has failed. It returns an error if waiting would be in vain.
func (p *Peer) stall(r *Request) error {
	c, now := &p.credit[r.channel], clock.Now()
	c.wanted = wire.NotificationCost(len(r.notification))
	if c.stalledSince == 0 {
		c.stalledSince = now
	}
	if c.unreadSince != 0 && now-c.unreadSince >= readerGrace {
		return errNeverRead
	}
	if !p.watchingStalls {
		p.watchingStalls = true
		time.AfterFunc(readerGrace/4, p.checkStalls)
	}
	return nil
}

// checkStalls logs the long ones, and has the lane try again, which calls stall again if a note still waits.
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
		p.link.lanes[0].wake()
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

// explainStall adds to the error of a run's context, if all that the run lacked was credit.
func (r *Request) explainStall(err error) error {
	if r.peer == nil || !r.notifyPending || r.notifySent > 0 || r.completed < r.size || r.peer.stalledFor(r.channel) == 0 {
		return err
	}
	return fmt.Errorf("waiting for room in the peer's queue of notifications, which has been full for %v: %w",
		r.peer.stalledFor(r.channel).Round(time.Millisecond), err)
}

// refund undoes the latest charge, for a note that never left.
func (p *Peer) refund(r *Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.credit[r.channel].bytes += wire.NotificationCost(len(r.notification))
	p.sequences[r.channel].started--
}

// addCredit takes a grant from the peer.
func (p *Peer) addCredit(descriptor wire.Header, receipts wire.Receipts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sessionConfirmed = true
	p.forgetOldWrites()
	p.acknowledge(descriptor.Channel, receipts)
	c := &p.credit[descriptor.Channel]
	c.bytes += int(descriptor.Arg)
	if c.bytes >= c.wanted {
		c.endStall() // the note may have been given up, and then no charge would
	}
	if descriptor.Flags&wire.FlagUnread == 0 {
		c.unreadSince = 0
	} else if c.unreadSince == 0 {
		c.unreadSince = clock.Now()
	}
}
