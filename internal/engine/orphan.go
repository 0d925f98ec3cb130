package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// This file saves a read's notification its round trip. That can leave only when the bytes are in place, so the read ends
// as soon as it has. The receiver cannot refuse it, since it is sent on credit, but a link can break under it. So its slot
// keeps a copy until the reply, and after a break the copy becomes a request of its own. A link that cannot be replaced
// needs neither the copy nor the reply.

// closeGrace is the part of the peer timeout for which closing waits for such replies, up to a second.
const closeGrace = 10

// An orphan is the notification of a read that has ended.
type orphan struct {
	data           []byte
	sequenceNumber uint64 // or zero, if the slot has none
}

// orphanSlot lets a read end without the reply to the slot that it has just taken. The caller holds both their locks.
func (q *sendQueue) orphanSlot(r *Request, s *slot) {
	s.request = nil
	r.inFlight--
	if !q.lane.link.Resumable {
		return
	}
	if s.orphan == nil {
		s.orphan = new(orphan)
	}
	s.orphan.data, s.orphan.sequenceNumber = append(s.orphan.data[:0], r.notification...), r.sequenceNumber
	r.peer.orphans.Add(1)
}

// takeOrphan returns the slot's, which is valid until the slot is used again.
func (s *slot) takeOrphan() (o orphan, ok bool) {
	if s.orphan == nil || s.orphan.sequenceNumber == 0 {
		return o, false
	}
	o, s.orphan.sequenceNumber = *s.orphan, 0
	return o, true
}

// adopt makes a request of an orphan whose link has stopped. The caller holds the peer's lock.
func (p *Peer) adopt(o orphan) {
	if p.err != nil {
		p.orphanEnded()
		return
	}
	r := p.newRequest(kindNotify)
	r.nested, r.adopted, r.active, r.ctx, r.began = true, true, true, context.Background(), clock.Now()
	p.enqueue(r, false, ApplicationChannel, append([]byte{}, o.data...))
	r.sequenceNumber = o.sequenceNumber
}

func (p *Peer) orphanEnded() {
	if p.orphans.Add(-1) == 0 {
		select {
		case p.noOrphans <- struct{}{}:
		default:
		}
	}
}

// awaitOrphans comes before peers are closed, so that a program may close one right after a read.
func (a *Agent) awaitOrphans(peers ...*Peer) {
	deadline := clock.Now() + min(a.config.PeerTimeout/closeGrace, time.Second)
	for _, p := range peers {
		for p.orphans.Load() > 0 && clock.Now() < deadline {
			select {
			case <-p.noOrphans:
			case <-p.Done():
			case <-time.After(deadline - clock.Now()):
			}
			if p.Err() != nil {
				break
			}
		}
	}
}

// A delayedReply is an orphan's. It waits for another to share its system call, as TCP's delayed acknowledgement does,
// since it would otherwise hold up the request that follows.
type delayedReply struct {
	slot       uint16
	present    bool
	timer      *time.Timer
	timerArmed atomic.Bool
}

func (r *responder) answerOrphan(id uint16) {
	l, d := r.lane, &r.delayed
	switch {
	case !l.link.Resumable:
		r.slot(id).inUse = false
		r.serving--
	case d.present:
		r.releaseDelayed()
		r.replies.push(id)
	default:
		d.slot, d.present = id, true
		if d.timerArmed.Swap(true) {
			return
		}
		if d.timer == nil {
			d.timer = time.AfterFunc(time.Hour, func() {
				d.timerArmed.Store(false)
				l.out.queueControl(controlDelayed)
			})
		}
		d.timer.Reset(idleDelay)
	}
}

func (r *responder) releaseDelayed() {
	if d := &r.delayed; d.present {
		d.present = false
		r.replies.push(d.slot)
	}
}
