package tagged

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the fast path for short messages: eager ones in plain memory
// that fit in a [transport.ShortFrame]. It takes only the usual case, and
// leaves any other, and every error, to the general path.
//
// What counts is the time from the arrival of one message to the departure of
// the next. So a waiter first takes the matcher's lock and makes its checks,
// and then polls with the lock held. That lasts no longer than the copy of a
// large eager message, which holds it too.

// A heldMessage is a communicator's newest unexpected message, before it has
// joined a queue. Its receive is usually the next call, and then it never does.
// There is none while a receive or a probe is posted.
type heldMessage struct {
	from *remoteRank // nil if there is none
	transport.ShortFrame
	delivered message // scratch space
}

func (h *heldMessage) cost() uint32 { return wire.EnvelopeCost + uint32(h.Size) }

// isOpenTo reports whether messages may still go to and from a member.
func (c *Comm) isOpenTo(r *remoteRank) bool { return c.err == nil && !c.byRank[r.rank].departed }

func (b *Buffer) isShort() bool { return b.size <= transport.MaxShort && b.isBare() }

// sendShort is sendInline for a short message. It leaves nothing to flush.
func (c *Comm) sendShort(ctx context.Context, r *remoteRank, class wire.Class, tag int, body []byte) (sent bool) {
	if r.short == nil || len(r.control) > 0 || r.sends[class].First() != nil {
		return false
	}
	if r.creditWith(class)+int64(len(body)) > wire.EagerCredit || !c.isOpenTo(r) || ctx.Err() != nil || !r.endpoint.TryAcquire() {
		return false
	}
	r.shortHead.SetEager(class, c.id, uint32(tag), &r.counts, r.seen)
	if r.short.SendShort(&r.shortHead, body) {
		sent, r.reported = true, r.counts
		r.sent.Freed[class] += wire.EnvelopeCost + uint32(len(body))
		if class == wire.Tagged {
			r.sent.Acked++
		}
	}
	r.endpoint.Release()
	return sent
}

// mayPollShort reports whether a waiter is likely to get a short message from
// r, and has no other lane to poll and nobody to wake.
func (m *Matcher) mayPollShort(r *remoteRank) bool {
	return r.expectsShort && m.ranksPerCore == 1 && m.sleepers.Load() == 0 && m.awake.add(r.endpoint, 1) && m.awake.count == 1
}

// pollShort waits briefly for a short message from r, and reports whether one
// has come. That is then held, even if a receive is posted. So the caller must
// receive or deliver it, unless nothing is active, and end with unlockAndPush.
func (c *Comm) pollShort(r *remoteRank) (arrived bool) {
	c.deliverHeld()
	if !c.isOpenTo(r) || !r.endpoint.TryAcquireIdle() {
		return false
	}
	c.matcher.serviced = r
	held, head := &c.held, &c.held.Head
	if !r.short.PeekShort(&held.ShortFrame) || !head.IsEager() || head.Comm() != c.id || !r.hasCreditFor(head.Class(), held.cost()) {
		r.endpoint.Linger()
		return false
	}
	r.short.DiscardShort()
	held.from = r
	r.charged[head.Class()] += held.cost()
	r.seen++
	if head.Class() == wire.Tagged {
		r.counts.Acked++
	}
	r.endpoint.Heard()
	r.endpoint.Linger()
	head.ReadCounts(&r.received)
	r.useCounts()
	return true
}

func (r *remoteRank) hasCreditFor(class wire.Class, cost uint32) bool {
	return r.charged[class]+cost-r.reported.Freed[class] <= wire.EagerCredit
}

// unlockAndPush releases the lock, and sends what pollShort has made urgent.
func (r *remoteRank) unlockAndPush() {
	endpoint := r.endpoint
	r.matcher.unlock()
	if r.work.Load() {
		endpoint.Push()
	}
}

// deliverHeld comes before any use of the queues of unexpected messages.
func (c *Comm) deliverHeld() {
	if c.held.from != nil {
		c.held.deliver(c)
	}
}

func (h *heldMessage) deliver(c *Comm) {
	msg := &h.delivered
	msg.remote, msg.class, msg.tag, msg.size, msg.data = h.from, h.Head.Class(), int(h.Head.Tag()), int64(h.Size), h.Body[:h.Size]
	h.from = nil
	c.deliver(msg)
}

// receiveHeld receives the held message, if that is the only unexpected one,
// and matches and fits. It queues no frame.
func (c *Comm) receiveHeld(class wire.Class, peer, tag int, into []byte) (result Result, ok bool) {
	h, r := &c.held, c.held.from
	source, freed := c.byRank[r.rank].rank, r.counts.Freed[class]+h.cost()
	if c.unexpected > 0 || h.Head.Class() != class || (peer != source && peer != Any) || (tag != int(h.Head.Tag()) && tag != Any) {
		return Result{}, false
	}
	if freed-r.reported.Freed[class] >= reportCredit || h.Size > len(into) || memcopy.One(into, h.Body[:h.Size]) != nil {
		return Result{}, false
	}
	h.from, r.counts.Freed[class] = nil, freed
	return Result{Source: int32(source), Tag: int32(h.Head.Tag()), Size: int64(h.Size)}, true
}

// mayReceiveHeld reports whether an operation is one for receiveHeld, unless its
// context has ended.
func (c *Comm) mayReceiveHeld(s *Spec) bool {
	return c.held.from != nil && s.Kind == Receive && s.Buffer.isBare()
}

// sendReceiveShort does as much of SendReceive as the fast path can.
func (x *Exchange) sendReceiveShort(peer int, out, in []byte) (size int, sent, received bool) {
	if len(out) > transport.MaxShort {
		return 0, false, false
	}
	c := x.comm
	m, r := c.matcher, c.remoteOf(peer)
	m.mu.Lock()
	if !m.mayPollShort(r) || !c.sendShort(x.ctx, r, wire.Collective, 0, out) {
		m.unlock()
		return 0, false, false
	}
	var result Result
	if c.unexpected == 0 && c.held.from == nil && c.pollShort(r) {
		result, received = c.receiveHeld(wire.Collective, peer, 0, in)
		c.deliverHeld()
	}
	r.unlockAndPush()
	return int(result.Size), true, received
}
