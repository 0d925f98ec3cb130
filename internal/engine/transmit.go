package engine

import (
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// frameCost is what a frame counts for beside its body, so that a step of tiny frames is bounded too.
const frameCost = 2 << 10

// A transmitter is the sending half of a lane's driver.
type transmitter struct {
	mayClaim    bool // the peer may have a chunk for this lane
	backlog     bool // at the latest claim, some run was still waiting its turn
	blocked     bool // the latest transmit ran out of room
	repliesTurn bool

	// The tags that have been sent and not yet answered, and those of them that are bulk.
	unanswered, unansweredBulk uint64

	frame   transport.Frame
	onePart [1][]byte
	source  view.View
}

func (l *lane) hasOutput() bool {
	return l.mayClaim || l.replies.count > 0 || l.resend != 0 || l.control.Load() != 0 || (l.handler != nil && l.handler.HasOutput())
}

// transmit sends about one chunk's worth of frames, and reports whether it sent any.
func (l *lane) transmit() bool {
	start := l.moved
	l.blocked = false
	for !l.ended && !l.blocked && l.moved-start < l.link.MinChunk && l.hasOutput() {
		switch {
		case l.control.Load() != 0:
			l.sendControl()
		case l.replies.count > 0 && (l.repliesTurn || !l.mayClaim):
			l.repliesTurn = !l.sendReply()
		case l.resend != 0:
			if l.hasRoom(l.link.Chunk) {
				l.sendAgain()
			}
		case !l.mayClaim:
			l.handler.Transmit()
		case l.hasRoom(l.link.Chunk):
			l.repliesTurn = true
			l.sendRequest()
		}
	}
	l.transport.Flush()
	return l.moved != start
}

func (l *lane) hasRoom(size int) bool {
	l.blocked = !l.transport.CanSend(size)
	return !l.blocked
}

// newHead starts a frame's head in the lane's buffer.
func (l *lane) newHead(h wire.Header) []byte { return h.Append(l.frame.Head[:0]) }

// send is for a frame with no body.
func (l *lane) send(head []byte) { _ = l.sendOrEnd(head, nil, 0) }

func (l *lane) sendBytes(head, body []byte) {
	l.onePart[0] = body
	_ = l.sendOrEnd(head, l.onePart[:], len(body))
	l.onePart[0] = nil
}

// sendOrEnd is for a frame that the link cannot do without.
func (l *lane) sendOrEnd(head []byte, body [][]byte, size int) error {
	err := l.sendBody(head, body, size)
	if err != nil {
		l.end(err)
	}
	return err
}

// sendBody fails as [transport.Lane] does.
func (l *lane) sendBody(head []byte, body [][]byte, size int) error {
	f, op := &l.frame, wire.Op(head[0])
	f.Head, f.Body, f.Size, f.Urgent = head, body, size, op != wire.OpReply && op != wire.OpCredit
	err := l.transport.Send(f)
	f.Body = nil
	if op != wire.OpPing {
		l.moved += frameCost + size
	}
	return err
}

// sendSource sends the lane's source view as a body. It reports whether the frame has left, as it may have after a fault.
func (l *lane) sendSource(head []byte, size int, errClosing error) (left bool, err error) {
	body, ok := l.source.Acquire()
	if !ok {
		return false, errClosing
	}
	err = l.sendBody(head, body, size)
	left = err == nil || errors.Is(err, transport.ErrSpoiled)
	err = l.source.LocateFault(err)
	l.source.Release()
	return left, err
}

// sendRequest sends the next chunk of one of this agent's runs, if there is one.
func (l *lane) sendRequest() {
	var c chunk
	l.backlog = l.peer.claim(l, &c)
	l.mayClaim = c.request != nil && l.backlog
	if c.request != nil {
		l.sendChunk(&c)
	}
}

func (l *lane) sendChunk(c *chunk) {
	r := c.request
	header := wire.Header{Op: c.op, Slot: c.id, Channel: r.channel}
	if c.startsNotification {
		header.Flags, header.Arg = wire.FlagNotify, uint32(len(r.notification))
	}
	var err error
	switch c.op {
	case wire.OpOpen, wire.OpReport, wire.OpDelegate:
		l.send(append(l.newHead(header), r.query.rest...))
	case wire.OpNotify:
		l.sendBytes(l.newHead(header), r.notification[c.off:][:c.size])
	default:
		var deferred bool
		deferred, err = l.sendData(header, c)
		if deferred {
			return
		}
	}
	if err == nil {
		l.awaitReply(c.id)
	} else {
		if c.startsNotification {
			l.peer.refund(r)
		}
		l.validating &^= 1 << c.id
		l.completeSlot(c.id, err)
	}
	l.woke = r.unref(nil) || l.woke
}

// sendData reports deferred if it has seen to the chunk and its hold, as by passing them to a worker or a card.
func (l *lane) sendData(header wire.Header, c *chunk) (deferred bool, err error) {
	if l.link.RMA && l.tryRMA(c) {
		return true, nil
	}
	r := c.request
	local, remote := r.plan.Sides()
	if r.plan.Mode == memcopy.Streamed {
		header.Flags |= wire.FlagStreamed
	}
	extents := wire.ExtentWriter{Bytes: l.newHead(header)}
	if c.startsNotification {
		extents.Bytes = append(extents.Bytes, r.notification...)
	}
	l.source.Extents = remote.AppendExtents(l.source.Extents[:0], c.off, int64(c.size))
	for _, e := range l.source.Extents {
		if e.Region.Guard.Closing() {
			return false, errRegionClosed
		}
		extents.Add(wire.Extent{Share: e.Region.ShareID, Off: e.Off, Len: e.Len})
	}
	if c.op == wire.OpRead {
		l.send(extents.Bytes)
		return false, nil
	}

	l.source.Cover(local, c.off, int64(c.size))
	if r.plan.StagedHere {
		l.frame.Head = nil // the worker keeps the buffer
		l.stageWrite(*c, extents.Bytes, l.source.Take())
		return true, nil
	}
	left, err := l.sendSource(extents.Bytes, c.size, errRegionClosed)
	if left && err != nil { // the chunk becomes a stray, since its zeros may yet land
		l.awaitReply(c.id)
		l.woke = r.unref(err) || l.woke
		return true, nil
	}
	return false, err
}

// stageWrite reads a chunk from a store on a worker, and then has the driver send it.
func (l *lane) stageWrite(c chunk, head []byte, source *view.View) {
	l.link.workers.Go(func() {
		buffer := staging.Get()
		c.request.unref(source.Load(l.link.ctx, [][]byte{buffer[:c.size]}, errRegionClosed))
		l.later(func() {
			defer staging.Put(buffer)
			r := l.peer.refSlot(l, c.id)
			if r == nil { // the run has failed, perhaps in this very load, and keeps its cause
				l.validating &^= 1 << c.id
				l.completeSlot(c.id, errRequestClosed)
				return
			}
			l.sendBytes(head, buffer[:c.size])
			l.awaitReply(c.id)
			r.unref(nil)
		})
	})
}

func (l *lane) awaitReply(id uint8) {
	l.unanswered |= 1 << id
	if l.slots[id].bulk {
		l.unansweredBulk |= 1 << id
	}
}

func (l *lane) completeSlot(id uint8, err error) {
	l.woke = l.peer.completeSlot(l, id, err) || l.woke
	l.mayClaim = l.mayClaim || l.backlog
}
