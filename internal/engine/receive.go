package engine

import (
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A receiver is the receiving half of a lane's driver.
type receiver struct {
	body          body
	notifications [wire.Channels]arrivingNotification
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
	staged  *staging.Buffer // where private lies, if the body is bound for a store or for nowhere
	// err is why the rest is being thrown away.
	err error
}

// receive handles about one chunk's worth of frames, and reports whether any had come.
func (l *lane) receive() (progressed bool) {
	for limit := l.moved + l.link.MinChunk; !l.ended && l.moved < limit; progressed = true {
		var arrived bool
		var err error
		if l.body.left > 0 {
			arrived, err = l.receiveBody()
		} else {
			arrived, err = l.receiveHead()
		}
		if err != nil {
			l.end(err)
		}
		if !arrived {
			break
		}
		if l.body.header.Op == wire.OpPing {
			limit -= frameCost // pings do not count as movement, but a flood must not hold the step
		}
	}
	if progressed && !l.heard.Load() {
		l.heard.Store(true)
	}
	if l.queue != nil && l.pollRMA() {
		return true
	}
	return progressed
}

func (l *lane) receiveHead() (arrived bool, err error) {
	head, size, err := l.transport.Next()
	if head == nil {
		return false, err
	}
	header, rest, err := wire.ParseHeader(head)
	if err != nil {
		return false, err
	}
	b := &l.body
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
	case wire.OpWrite, wire.OpRead, wire.OpOpen, wire.OpNotify, wire.OpReport, wire.OpDelegate:
		if header.Op == wire.OpDelegate && !l.mayApply() {
			return false, nil
		}
		err = l.beginRequest(header, rest)
	case wire.OpReply:
		err = l.beginReply(header, rest)
	case wire.OpCredit:
		err = l.receiveCredit(header, rest)
	case wire.OpCancel:
		l.receiveCancel(header.Slot)
	case wire.OpGoodbye:
		// Only the first lane's ends the peer, because answers may still be waiting on that one.
		l.end(nil)
		if l.takesSmall && header.Arg == wire.GoodbyeLost {
			l.peer.lose(errGivenUp)
		} else if l.takesSmall {
			l.peer.end(errGoodbye)
		}
	case wire.OpPing:
		err = l.link.receivePing(rest)
	}
	return err == nil, err
}

func (l *lane) beginReply(header wire.Header, rest []byte) error {
	id := header.Slot
	if l.unanswered&(1<<id) == 0 {
		return wire.Violation("a reply to tag %d, which was not sent", id)
	}
	l.unanswered &^= 1 << id
	l.unansweredBulk &^= 1 << id
	span, status := l.slots[id].chunkSpan, wire.Status(header.Arg)
	if l.validating&(1<<id) != 0 {
		l.revalidateKeys(id, status)
	}
	due := 0
	if span.op == wire.OpRead && status == wire.StatusOK {
		due = span.size
	}
	switch {
	case l.body.size != due:
		return wire.Violation("a reply of %d bytes where %d were due", l.body.size, due)
	case status != wire.StatusOK:
		l.completeSlot(id, wire.ParseFailure(status, string(rest)))
	case span.op == wire.OpOpen:
		descriptor, err := wire.ParseDescriptor(rest)
		if err != nil {
			return err
		}
		if r := l.peer.refSlot(l, id); r != nil {
			r.query.descriptor = descriptor
			r.unref(nil)
		}
		l.completeSlot(id, nil)
	case span.op != wire.OpRead:
		l.completeSlot(id, nil)
	}
	return nil
}

// receiveBody reads as much of the body as has come.
func (l *lane) receiveBody() (arrived bool, err error) {
	b := &l.body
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
		r = l.peer.refSlot(l, b.header.Slot)
		if r == nil {
			b.discard(errRequestClosed) // the run has failed already, and keeps its cause
		} else if b.left == b.size && b.private == nil {
			b.aimAt(r, l.slots[b.header.Slot].off)
		}
	}
	n, err := l.readBody()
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
			l.finishRequest()
		case spoiled:
			l.awaitReply(b.header.Slot) // the next one says why
		default:
			r = l.finishReply(r)
		}
		b.unstage()
	}
	if r != nil {
		l.woke = r.unref(b.err) || l.woke
	}
	return n > 0, err
}

func (l *lane) readBody() (int, error) {
	b := &l.body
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
	l.onePart[0] = b.private[b.size-b.left:]
	n, err := l.transport.Read(l.onePart[:], b.left, memcopy.Cached)
	l.onePart[0] = nil
	return n, err
}

// finishReply ends a chunk of a read. It returns r, or nil if a worker has taken over the hold on it.
func (l *lane) finishReply(r *Request) *Request {
	b, id := &l.body, l.body.header.Slot
	if b.err != nil || b.staged == nil {
		l.completeSlot(id, b.err)
		return r
	}
	save := b.takeForSaving(errRegionClosed)
	l.link.workers.Go(func() {
		l.peer.completeSlot(l, id, save())
		r.unref(nil)
		l.wake()
	})
	return nil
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
