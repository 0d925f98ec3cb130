package engine

import (
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A receiver is the receiving half of a lane. It is the poller's.
type receiver struct {
	lane    *lane
	body    body
	onePart [1][]byte
	// Notifications come on a link's first lane only, one after another on each channel.
	notifications [wire.Channels]arrivingNotification
	held          heldNotification
}

// A body is the part of a frame that is still arriving. Between reads it holds no guard and no
// request, so a peer that freezes in the middle of one holds nothing up.
type body struct {
	header     wire.Header
	size, left int
	mode       memcopy.Mode

	// It goes to private memory if that is not nil, and otherwise to the view.
	private []byte
	view    view.View
	staged  *staging.Buffer // where private lies, if the body is bound for a store or is being discarded
	// err is why the rest is being discarded.
	err error
}

// An arrivingNotification has been admitted to its inbox, and is not yet whole.
type arrivingNotification struct {
	whole   *Notification
	data    []byte // nil if there is none
	arrived int
}

// receive handles about one chunk's worth of frames, and reports whether any had come.
func (in *receiver) receive() (progressed bool) {
	l := in.lane
	for limit := l.moved + l.link.SmallChunk; !l.ended && l.moved < limit; progressed = true {
		var arrived bool
		var err error
		if in.body.left > 0 {
			arrived, err = in.receiveBody()
		} else {
			arrived, err = in.receiveHead()
		}
		if err != nil {
			l.end(err)
		}
		if !arrived {
			break
		}
		if in.body.header.Op == wire.OpPing {
			limit -= frameCost // pings do not count as movement, but a flood must not hold the step
		}
	}
	if progressed && !l.heard.Load() {
		l.heard.Store(true)
	}
	if l.rma.queue != nil && l.rma.poll() {
		return true
	}
	return progressed
}

// receiveFrame is receive for a frame that has only just come. Another is unlikely to be behind it, and a look
// for one can cost a cache miss.
func (in *receiver) receiveFrame() {
	l := in.lane
	_, err := in.receiveHead()
	if err == nil && in.body.left > 0 {
		_, err = in.receiveBody()
	}
	if err != nil {
		l.end(err)
	}
	if !l.heard.Load() {
		l.heard.Store(true)
	}
}

func (in *receiver) receiveHead() (arrived bool, err error) {
	l := in.lane
	head, size, err := l.transport.Next()
	if head == nil {
		return false, err
	}
	header, rest, err := wire.ParseHeader(head)
	if err != nil {
		return false, err
	}
	b := &in.body
	b.header, b.size, b.left, b.mode, b.err = header, size, size, memcopy.Cached, nil
	if header.Op != wire.OpPing {
		l.moved += frameCost
	}
	if header.Op == wire.OpMessage {
		if l.handler == nil {
			return false, wire.Violation("a group's message to an agent that is in no group with the sender")
		}
		err = l.handler.Receive(header, rest, size)
		return err == nil, err
	}
	if size > 0 && header.Op != wire.OpWrite && header.Op != wire.OpNotify && header.Op != wire.OpReply {
		return false, wire.Violation("operation %d with a body", header.Op)
	}
	switch header.Op {
	case wire.OpWrite, wire.OpRead, wire.OpOpen, wire.OpNotify, wire.OpReport, wire.OpDelegate, wire.OpValidate:
		if header.Op == wire.OpDelegate && !l.mayApply() {
			return false, nil
		}
		err = l.responder.begin(header, rest)
	case wire.OpReply:
		err = in.beginReply(header, rest)
	case wire.OpCredit:
		err = in.receiveCredit(header, rest)
	case wire.OpGrow:
		err = l.link.receiveGrow(header)
	case wire.OpCancel:
		l.responder.cancel(header.Slot)
	case wire.OpGoodbye:
		// Only the first lane's ends the peer, because replies may still be waiting on that one.
		l.end(nil)
		if l.takesSmall && header.Arg == wire.GoodbyeLost {
			l.peer.lose(errGivenUp)
		} else if l.takesSmall {
			l.peer.end(errGoodbye)
		}
	case wire.OpPing:
		err = l.link.receivePing(rest)
		l.link.receiveDeadLane(header.Arg)
	}
	return err == nil, err
}

func (in *receiver) beginReply(header wire.Header, rest []byte) error {
	l, id := in.lane, header.Slot
	sent, ok := l.out.takeReply(id)
	if !ok {
		return wire.Violation("a reply to slot %d, which was not sent", id)
	}
	status := wire.Status(header.Arg)
	if l.rma.validating&(1<<id) != 0 {
		l.rma.revalidateKeys(header)
	}
	if sent.op == wire.OpDelegate || sent.op == wire.OpValidate {
		in.keepAnswer(id, status, rest)
	}
	due, hasBytes := 0, sent.op == wire.OpRead && !l.queue.slot(id).validating
	if hasBytes && status == wire.StatusOK {
		due = sent.size
	}
	switch {
	case in.body.size != due:
		return wire.Violation("a reply of %d bytes where %d were due", in.body.size, due)
	case header.Flags&wire.FlagSplice != 0 && l.splicer() == nil:
		return wire.Violation("a spliced reply on a lane that cannot splice")
	case status == wire.StatusNoRoom && !isReserved(id) && (sent.staged || sent.op == wire.OpRead):
		l.queue.refuse(id)
	case status != wire.StatusOK:
		l.completeSlot(id, wire.ParseFailure(status, string(rest)))
	case sent.op == wire.OpOpen:
		descriptor, err := wire.ParseDescriptor(rest)
		if err != nil {
			return err
		}
		if r := l.queue.ref(id); r != nil {
			r.query.descriptor = descriptor
			r.unref(nil)
		}
		l.completeSlot(id, nil)
	case !hasBytes:
		l.completeSlot(id, nil)
	}
	return nil
}

// keepAnswer gives a query its reply.
func (in *receiver) keepAnswer(id uint16, status wire.Status, rest []byte) {
	if r := in.lane.queue.ref(id); r != nil {
		r.query.answered = true
		if status == wire.StatusOK {
			r.query.answer = slices.Clone(rest)
		}
		r.unref(nil)
	}
}

// receiveBody reads as much of the body as has come.
func (in *receiver) receiveBody() (arrived bool, err error) {
	l, b := in.lane, &in.body
	if b.header.Op == wire.OpMessage {
		n, err := l.handler.ReceiveBody(b.left)
		l.moved, b.left = l.moved+n, b.left-n
		return n > 0, err
	}
	if b.header.Op == wire.OpWrite && !l.mayApply() {
		return false, nil
	}
	var r *Request
	if b.header.Op == wire.OpReply && b.err == nil {
		r = l.queue.ref(b.header.Slot)
		if r == nil {
			b.discard(errRequestClosed) // the transfer has failed already, and keeps its cause
		} else if b.left == b.size && b.private == nil {
			b.aimAt(r, l.queue.slot(b.header.Slot).off)
		}
	}
	n, err := in.readBody()
	spoiled := err != nil && errors.Is(err, transport.ErrSpoiled)
	if spoiled {
		err = nil
	}
	l.moved += n
	b.left -= n
	if b.left == 0 {
		switch {
		case b.header.Op != wire.OpReply:
			if spoiled {
				b.err = transport.ErrSpoiled
			}
			l.responder.finish()
		case spoiled:
			l.out.awaitReply(b.header.Slot) // the next one says why
		default:
			r = in.finishReply(r)
		}
		b.unstage()
	}
	if r != nil {
		l.unref(r, b.err)
	}
	return n > 0, err
}

func (in *receiver) readBody() (int, error) {
	l, b := in.lane, &in.body
	if b.private == nil {
		if into, ok := b.view.Acquire(); ok {
			n, err := l.transport.Read(into, b.left, b.mode)
			if _, faulted := err.(*memcopy.Fault); faulted { //nolint:errorlint // a lane does not wrap it
				b.discard(b.view.LocateFault(err))
				b.view.Release()
				return n, nil
			}
			b.view.Release()
			if n > 0 && n < b.left {
				b.view.Advance(int64(n))
			}
			return n, err
		}
		if b.header.Op == wire.OpReply {
			b.discard(errRegionClosed)
		} else {
			b.discard(errShareEnded)
		}
	}
	in.onePart[0] = b.private[b.size-b.left:]
	n, err := l.transport.Read(in.onePart[:], b.left, memcopy.Cached)
	in.onePart[0] = nil
	return n, err
}

// finishReply ends a chunk of a read. It returns r, or nil if a worker has taken over the reference to it.
func (in *receiver) finishReply(r *Request) *Request {
	l, b, id := in.lane, &in.body, in.body.header.Slot
	spliced := b.header.Flags&wire.FlagSplice != 0
	switch {
	case b.err == nil && b.staged == nil && spliced:
		l.out.validate(id)
		return r
	case b.err != nil || b.staged == nil:
		l.completeSlot(id, b.err)
		return r
	}
	var turn semaphore
	if !isReserved(id) {
		turn = r.saveSemaphore()
	}
	save := b.takeForSaving(errRegionClosed)
	l.link.workers.Go(func() {
		turn.acquire(nil)
		err := (*transfer)(r).Err()
		if err == nil {
			err = save()
		}
		turn.release()
		if err == nil && spliced {
			l.out.validateLater(id)
		} else {
			l.queue.complete(id, err)
		}
		r.unref(nil)
		l.wake()
	})
	return nil
}

func (r *Request) saveSemaphore() semaphore {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.saves == nil {
		r.saves = make(semaphore, storeDepth)
	}
	return r.saves
}

func (in *receiver) receiveCredit(header wire.Header, rest []byte) error {
	l := in.lane
	if !l.takesSmall {
		return wire.Violation("credit on a bulk lane")
	}
	receipts, err := wire.ParseReceipts(rest)
	if err == nil {
		l.peer.addCredit(header, receipts)
		l.out.mayClaim = true
	}
	return err
}

func (in *receiver) inbox(channel uint8) (*inbox, *creditState) {
	p := in.lane.peer
	return &p.agent.inboxes[channel], &p.inboxCredit[channel]
}

func (in *receiver) beginNotification(header wire.Header) error {
	l := in.lane
	if !l.takesSmall {
		return wire.Violation("a notification on a bulk lane")
	}
	if header.Channel == ApplicationChannel {
		in.refuseHeld(errWithdrawn)
	}
	in.refuseNotification(header.Channel) // one that was cancelled half-way
	inbox, credit := in.inbox(header.Channel)
	returnDue, err := inbox.admit(credit, int(header.Arg))
	if err != nil {
		return err
	}
	l.peer.receipts[header.Channel].Started++
	if returnDue {
		l.out.control.Or(controlCredit << header.Channel)
	}
	n := newNotification(l.peer, int(header.Arg))
	in.notifications[header.Channel] = arrivingNotification{whole: n, data: n.Data}
	return nil
}

func (in *receiver) beginFragment(header wire.Header, rest []byte) error {
	if header.Flags&wire.FlagNotify != 0 {
		if err := in.beginNotification(header); err != nil {
			return err
		}
	}
	if header.Flags&wire.FlagCounted != 0 {
		if err := in.beginEarly(header, rest); err != nil {
			return err
		}
	}
	n, size := &in.notifications[header.Channel], in.body.size
	if n.data == nil || (in.held.present && header.Channel == ApplicationChannel) || size > len(n.data)-n.arrived {
		return wire.Violation("a fragment of %d bytes that fits no notification", size)
	}
	if size == 0 {
		in.lane.responder.finish()
		return nil
	}
	in.body.private = n.data[n.arrived:][:size]
	n.arrived += size
	return nil
}

func (in *receiver) deliverIfWhole(channel uint8) {
	l, n := in.lane, &in.notifications[channel]
	if n.arrived < len(n.data) {
		return
	}
	inbox, credit := in.inbox(channel)
	woke, returnDue := inbox.deliver(n.whole, l, credit)
	l.woke = l.woke || woke
	if returnDue {
		l.out.control.Or(controlCredit << channel)
	}
	*n = arrivingNotification{}
}

func (in *receiver) refuseNotification(channel uint8) {
	if in.notifications[channel].data != nil {
		in.lane.peer.receipts[channel].Refuse()
		in.dropNotification(channel)
	}
}

func (in *receiver) dropNotification(channel uint8) {
	if n := &in.notifications[channel]; n.data != nil {
		inbox, credit := in.inbox(channel)
		inbox.refund(credit, len(n.data))
		in.lane.out.control.Or(controlCredit << channel)
		*n = arrivingNotification{}
	}
}

// close takes back the link's credit. A notification that has been cut short counts as never started, so that it is
// sent again.
func (in *receiver) close() {
	in.body.unstage()
	if !in.lane.takesSmall {
		return
	}
	for channel := range uint8(wire.Channels) {
		if in.notifications[channel].data != nil {
			in.lane.peer.receipts[channel].Started--
		}
		in.dropNotification(channel)
		inbox, credit := in.inbox(channel)
		inbox.revoke(credit)
	}
}

func (b *body) aimAt(r *Request, off int64) {
	b.view.Cover(r.plan.Dst, off, int64(b.size))
	b.mode = r.plan.Mode
	if r.plan.StagedHere {
		b.stage()
	}
}

func (b *body) stage() {
	if b.staged == nil {
		b.staged = staging.Get()
	}
	b.private = b.staged[:b.size]
}

func (b *body) discard(cause error) {
	b.err = cause
	b.stage()
}

func (b *body) unstage() {
	if b.staged != nil {
		staging.Put(b.staged)
	}
	b.staged, b.private = nil, nil
}

// takeForSaving returns the work of writing a staged body to its view, for a worker to do.
func (b *body) takeForSaving(errClosing error) func() error {
	to, buffer, size := b.view.Take(), b.staged, b.size
	b.staged = nil
	return func() error {
		defer staging.Put(buffer)
		return to.Save([][]byte{buffer[:size]}, errClosing)
	}
}
