package engine

import (
	"errors"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// frameCost is what a frame counts for beside its body, so that a step of tiny frames is bounded too.
const frameCost = 2 << 10

// Other goroutines ask for control frames by bits of one word. The first are one for each channel: credit is due on it.
const (
	controlCredit    = 1
	controlAllCredit = 1<<wire.Channels - 1
	controlPing      = 1 << wire.Channels
	controlFinish    = controlPing << 1 // a worker has left something in finished
	controlCancel    = controlPing << 2 // the send queue has slots to cancel
	controlRelease   = controlPing << 3 // the write of a held notification has ended
	controlGrow      = controlPing << 4 // the peer is to dial more lanes
	controlDelayed   = controlPing << 5 // a delayed reply is due
)

// A transmitter is the sending half of a lane. It is the poller's, but for queueControl and later.
type transmitter struct {
	lane    *lane
	control atomic.Uint32
	// finished is what workers have left for the poller.
	finished struct {
		sync.Mutex
		calls []func()
	}

	mayClaim    bool // the send queue may have a chunk
	backlog     bool // at the latest claim, some transfer was still queued
	blocked     bool // the latest transmit ran out of room
	repliesTurn bool

	// How many slots have been sent and not yet answered, and how many of those are bulk.
	unanswered, unansweredBulk int
	unreservedLoads            int // writes in unreserved slots that are being read from a store, or wait to be sent

	frame   transport.Frame
	onePart [1][]byte
	source  view.View
}

func (t *transmitter) hasOutput() bool {
	l := t.lane
	return t.mayClaim || l.responder.replies.count > 0 || l.rma.resend != 0 || t.control.Load() != 0 || (l.handler != nil && l.handler.HasOutput())
}

// transmit sends about one chunk's worth of frames, and reports whether it sent any.
func (t *transmitter) transmit() bool {
	l := t.lane
	start := l.moved
	t.blocked = false
	for !l.ended && !t.blocked && l.moved-start < l.link.SmallChunk && t.hasOutput() {
		switch {
		case t.control.Load() != 0:
			t.sendControl()
		case l.responder.replies.count > 0 && (t.repliesTurn || !t.mayClaim):
			t.repliesTurn = !l.responder.sendReply()
		case l.rma.resend != 0:
			if t.hasRoom(l.link.Chunk) {
				l.rma.sendAgain()
			}
		case !t.mayClaim:
			l.handler.Transmit()
		case t.hasRoom(l.link.Chunk):
			t.repliesTurn = true
			t.sendRequest()
		}
	}
	l.transport.Flush()
	return l.moved != start
}

func (t *transmitter) hasRoom(size int) bool {
	t.blocked = !t.lane.transport.CanSend(size)
	return !t.blocked
}

// newHead starts a frame's head in the lane's buffer.
func (t *transmitter) newHead(h wire.Header) []byte { return h.Append(t.frame.Head[:0]) }

// send is for a frame with no body.
func (t *transmitter) send(head []byte) { _ = t.sendOrEnd(head, nil, 0) }

func (t *transmitter) sendBytes(head, body []byte) {
	t.onePart[0] = body
	_ = t.sendOrEnd(head, t.onePart[:], len(body))
	t.onePart[0] = nil
}

// sendOrEnd is for a frame that the link cannot do without.
func (t *transmitter) sendOrEnd(head []byte, body [][]byte, size int) error {
	err := t.sendBody(head, body, size)
	if err != nil {
		t.lane.end(err)
	}
	return err
}

// sendBody fails as [transport.Lane] does.
func (t *transmitter) sendBody(head []byte, body [][]byte, size int) error {
	f, op := &t.frame, wire.Op(head[0])
	f.Head, f.Body, f.Size, f.Urgent = head, body, size, op != wire.OpReply && op != wire.OpCredit
	err := t.lane.transport.Send(f)
	f.Body = nil
	if op != wire.OpPing {
		t.lane.moved += frameCost + size
	}
	return err
}

// sendSource sends the source view as a body. It reports whether the frame has left, as it may have after a fault.
func (t *transmitter) sendSource(head []byte, size int, mode memcopy.Mode, errClosing error) (left bool, err error) {
	body, ok := t.source.Acquire()
	if !ok {
		return false, errClosing
	}
	t.frame.Stepwise = mode == memcopy.Cached // the chunks of a larger transfer overlap by themselves
	err = t.sendBody(head, body, size)
	t.frame.Stepwise = false
	left = err == nil || errors.Is(err, transport.ErrSpoiled)
	err = t.source.LocateFault(err)
	t.source.Release()
	return left, err
}

// sendRequest sends the next chunk of one of this agent's transfers, if there is one.
func (t *transmitter) sendRequest() {
	var c chunk
	t.backlog = t.lane.queue.claim(&c)
	t.mayClaim = c.request != nil && t.backlog
	if c.request != nil {
		t.sendChunk(&c)
	}
}

func (t *transmitter) sendChunk(c *chunk) {
	l, r := t.lane, c.request
	header := wire.Header{Op: c.op, Slot: c.id, Channel: r.channel}
	if c.startsNotification {
		header.Flags, header.Arg = wire.FlagNotify, uint32(len(r.notification))
	}
	if c.serial != 0 {
		header.Flags |= wire.FlagCounted
	}
	if c.orphaned {
		header.Flags |= wire.FlagOrphan
	}
	var err error
	switch c.op {
	case wire.OpOpen, wire.OpReport, wire.OpDelegate, wire.OpValidate:
		t.send(append(t.newHead(header), r.query.rest...))
	case wire.OpNotify:
		head := t.newHead(header)
		if c.isEarly() {
			head = wire.Count{Serial: c.serial, Size: r.size}.Append(head)
		}
		t.sendBytes(head, r.notification[c.off:][:c.size])
		if c.orphaned {
			l.transport.Flush() // the program may exit as soon as the read has ended
		}
	default:
		header.Arg |= c.serial
		var handled bool
		handled, err = t.sendData(header, c)
		if handled {
			return
		}
	}
	switch {
	case c.orphaned && !l.link.Resumable:
		l.completeSlot(c.id, nil)
	case err == nil:
		t.awaitReply(c.id)
	default:
		if c.startsNotification {
			l.peer.refund(r)
		}
		t.failUnsent(c.id, err)
	}
	l.unref(r, nil)
}

func (t *transmitter) failUnsent(id uint16, err error) {
	t.lane.rma.validating &^= 1 << id
	t.lane.completeSlot(id, err)
}

// sendData is where a chunk gets its protocol: RMA if the NIC takes it, else a frame, which is staged if its bytes come
// from a store. It reports handled if it has seen to the chunk and its reference, as by passing them to a worker or a NIC.
func (t *transmitter) sendData(header wire.Header, c *chunk) (handled bool, err error) {
	l, r := t.lane, c.request
	if l.link.RMA && l.rma.try(c) {
		return true, nil
	}
	local, remote := r.plan.Sides()
	if r.plan.Mode == memcopy.Streamed {
		header.Flags |= wire.FlagStreamed
	}
	if c.op == wire.OpRead {
		header.Flags |= l.spliceFlags(c)
	}
	extents := wire.ExtentWriter{Bytes: t.newHead(header)}
	if c.startsNotification {
		extents.Bytes = append(extents.Bytes, r.notification...)
	}
	t.source.Extents = remote.AppendExtents(t.source.Extents[:0], c.off, int64(c.size))
	for _, e := range t.source.Extents {
		if e.Region.Guard.Closing() {
			return false, errRegionClosed
		}
		extents.Add(wire.Extent{Share: e.Region.ShareID, Off: e.Off, Len: e.Len})
	}
	if c.op == wire.OpRead {
		t.send(extents.Bytes)
		return false, nil
	}

	t.source.Cover(local, c.off, int64(c.size))
	if r.plan.StagedHere {
		t.frame.Head = nil // the worker keeps the buffer
		t.stageWrite(*c, extents.Bytes, t.source.Take())
		return true, nil
	}
	left, err := t.sendSource(extents.Bytes, c.size, r.plan.Mode, errRegionClosed)
	if left && err != nil { // the chunk becomes an abandoned write, since its zeros may yet arrive
		t.awaitReply(c.id)
		l.unref(r, err)
		return true, nil
	}
	return false, err
}

// stageWrite reads a chunk from a store on a worker, and then has the poller send it.
func (t *transmitter) stageWrite(c chunk, head []byte, source *view.View) {
	l := t.lane
	if c.unreserved {
		t.unreservedLoads++
	}
	l.link.workers.Go(func() {
		buffer := staging.Get()
		c.request.unref(source.Load(l.link.ctx, [][]byte{buffer[:c.size]}, errRegionClosed))
		t.later(func() {
			defer staging.Put(buffer)
			if c.unreserved {
				t.unreservedLoads--
				t.mayClaim = t.mayClaim || t.backlog
			}
			r := l.queue.ref(c.id)
			if r == nil { // the transfer has failed, perhaps in this very load, and keeps its cause
				t.failUnsent(c.id, errRequestClosed)
				return
			}
			t.sendBytes(head, buffer[:c.size])
			t.awaitReply(c.id)
			r.unref(nil)
		})
	})
}

func (t *transmitter) awaitReply(id uint16) {
	s := t.lane.queue.slot(id)
	s.unanswered = true
	t.unanswered++
	if s.bulk {
		t.unansweredBulk++
	}
}

// takeReply returns what was sent in a slot, or false if no reply is due for it.
func (t *transmitter) takeReply(id uint16) (sent chunkRange, ok bool) {
	q := &t.lane.queue
	if id >= q.slotCount() || !q.slot(id).unanswered {
		return sent, false
	}
	s := q.slot(id)
	s.unanswered = false
	t.unanswered--
	if s.bulk {
		t.unansweredBulk--
	}
	return s.chunkRange, true
}

func (t *transmitter) queueControl(bits uint32) {
	t.control.Or(bits)
	t.lane.wake()
}

// later has the poller call f, with room for one frame.
func (t *transmitter) later(f func()) {
	t.finished.Lock()
	t.finished.calls = append(t.finished.calls, f)
	t.finished.Unlock()
	t.queueControl(controlFinish)
}

// nextFinished returns the oldest of those calls, or nil.
func (t *transmitter) nextFinished() (f func()) {
	t.finished.Lock()
	defer t.finished.Unlock()
	calls := t.finished.calls
	if len(calls) == 0 {
		return nil
	}
	if len(calls) > 1 {
		t.control.Or(controlFinish)
	}
	f = calls[0]
	t.finished.calls = slices.Delete(calls, 0, 1)
	return f
}

// sendControl sends at most one frame.
func (t *transmitter) sendControl() {
	l, index, room := t.lane, bits.TrailingZeros32(t.control.Load()), 0
	bit := uint32(1) << index
	if bit == controlFinish {
		room = l.link.Chunk
	}
	if !t.hasRoom(room) {
		return
	}
	t.control.And(^bit)
	switch bit {
	case controlPing:
		l.trimIfIdle()
		t.send(l.link.nextPing().Append(t.newHead(wire.Header{Op: wire.OpPing, Arg: l.link.deadHere.Load()})))
	case controlGrow:
		t.send(t.newHead(wire.Header{Op: wire.OpGrow, Arg: l.link.asked.Load()}))
	case controlCancel:
		if id := l.queue.nextCancel(); isReserved(id) && l.queue.slot(id).unanswered {
			t.send(t.newHead(wire.Header{Op: wire.OpCancel, Slot: id}))
		}
	case controlDelayed:
		l.responder.releaseDelayed()
	case controlRelease:
		l.in.releaseHeld()
	case controlFinish:
		if finish := t.nextFinished(); finish != nil {
			finish()
		}
	default:
		channel := uint8(index)
		credit, flags, due := l.peer.agent.inboxes[channel].returnCredit(&l.peer.inboxCredit[channel])
		if due {
			head := t.newHead(wire.Header{Op: wire.OpCredit, Channel: channel, Flags: flags, Arg: uint32(credit)})
			t.send(l.peer.receipts[channel].Append(head))
		}
	}
}
