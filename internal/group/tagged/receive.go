package tagged

import (
	"cmp"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A receiver is the poller's state for frames from one rank. Between two reads
// of a body it holds no reference and no guard, so a rank that freezes in
// mid-frame blocks nothing.
type receiver struct {
	frame    wire.Message
	recent   *Comm
	size     int     // of the frame's body
	arriving message // its data belongs to the lane
	onePart  [1][]byte
	dataReceiver
}

func (r *remoteRank) Receive(h wire.Header, rest []byte, size int) error {
	frame := &r.frame
	if err := frame.Parse(h, rest, size); err != nil {
		return err
	}
	if r.resumable && frame.Kind != wire.MessageRewind {
		if err := r.confirm(frame.Seen); err != nil {
			return err
		}
	}
	r.size = size
	if frame.Kind == wire.MessageEager && size > 0 {
		return nil
	}
	return r.handle(frame, nil)
}

func (r *remoteRank) ReceiveBody(left int) (int, error) {
	if r.frame.Kind == wire.MessageData {
		return r.receiveData(left)
	}
	if r.peeker != nil {
		err := r.handle(&r.frame, r.peeker.Peek())
		r.peeker.Discard()
		return left, err
	}
	var violation error
	n, err := r.collect(left, func(body []byte) { violation = r.handle(&r.frame, body) })
	return n, cmp.Or(err, violation)
}

// read reads as much of the body as has come into private memory.
func (r *remoteRank) read(into []byte) (int, error) {
	r.onePart[0] = into
	n, err := r.endpoint.Transport().Read(r.onePart[:], len(into), memcopy.Cached)
	r.onePart[0] = nil
	return n, err
}

func (r *remoteRank) handle(frame *wire.Message, body []byte) (err error) {
	r.lock()
	r.trackStream(frame.Kind)
	r.expectsShort = r.short != nil && frame.Kind == wire.MessageEager && len(body) <= transport.MaxShort
	if frame.Kind < wire.MessageRewind {
		r.applyCounts(&frame.Counts)
	}
	if frame.IsNumbered() {
		r.seen++
	}
	switch frame.Kind {
	case wire.MessageRewind, wire.MessageResume:
		err = r.receiveResume(frame)
	case wire.MessageEager, wire.MessageRTS:
		err = r.receiveMessage(frame, body)
	case wire.MessageCTS, wire.MessageComplete, wire.MessageRefuse:
		err = r.receiveReply(frame)
	case wire.MessageWithdraw:
		if msg := r.unexpectedRTS[frame.ID]; msg != nil {
			msg.release()
		} else if op := r.rendezvousReceives[frame.ID]; op != nil {
			op.end(errs.New(errs.ErrRevoked, "%s has withdrawn the message: %q", op.comm.name(r.rank), frame.Text))
		}
	case wire.MessageLeave:
		if c := r.comm(frame.Comm); c != nil {
			c.depart(r)
		}
	case wire.MessageRevoke:
		if int64(frame.ID) >= int64(len(r.matcher.remotes)) {
			err = wire.Violation("a revocation by rank %d", frame.ID)
		} else if c := r.comm(frame.Comm); c != nil {
			c.revoke(int(frame.ID), frame.Tag == 1, frame.Text)
		}
	}
	if frame.WantsAck() {
		r.counts.Acked++
	}
	r.unlock()
	return err
}

// applyCounts takes the other rank's acknowledgements and credit.
func (r *remoteRank) applyCounts(counts *wire.Counts) {
	if *counts != r.received {
		r.received = *counts
		r.useCounts()
	}
}

// useCounts completes the sends that have been acknowledged, and resumes those that lacked credit.
func (r *remoteRank) useCounts() {
	for e := r.unacked.First(); e != nil && int32(r.received.Acked-uint32(e.Value.serial)) >= 0; e = r.unacked.First() {
		e.Value.end(nil)
	}
	if r.nextSend() != nil {
		r.markPending()
	}
	if r.matcher.closing {
		r.matcher.changed.Broadcast()
	}
}

// comm returns the open communicator with that ID, if this rank belongs to it.
func (r *remoteRank) comm(id uint64) *Comm {
	if r.recent == nil || r.recent.id != id || r.recent.closed {
		r.recent = r.matcher.comms[id]
	}
	if c := r.recent; c != nil && !c.closed && c.has(r) {
		return c
	}
	return nil
}

func (r *remoteRank) receiveMessage(frame *wire.Message, body []byte) error {
	msg, limit := &r.arriving, uint32(wire.EagerCredit)
	msg.remote, msg.class, msg.rendezvous, msg.tag, msg.size, msg.data = r, frame.Class, false, int(frame.Tag), int64(len(body)), body
	if frame.Kind == wire.MessageRTS {
		if r.unexpectedRTS[frame.ID] != nil || r.rendezvousReceives[frame.ID] != nil {
			return wire.Violation("a second RTS numbered %d", frame.ID)
		}
		msg.rendezvous, msg.id, msg.size, limit = true, frame.ID, frame.Size, wire.RendezvousCredit
	}
	r.charged[msg.class] += msg.cost()
	if r.charged[msg.class]-r.reported.Freed[msg.class] > limit {
		return wire.Violation("a message without credit")
	}
	switch c := r.comm(frame.Comm); {
	case c == nil || c.byRank[r.rank].departed:
		msg.decline(errGroupClosed)
	case c.err != nil && msg.rendezvous:
		msg.decline(c.err)
	default:
		c.deliver(msg)
	}
	msg.data = nil
	return nil
}

// receiveReply ignores a reply to an RTS that has been withdrawn meanwhile.
func (r *remoteRank) receiveReply(frame *wire.Message) error {
	op := r.rendezvousSends[frame.ID]
	switch {
	case op == nil:
	case frame.Kind == wire.MessageRefuse && frame.Tag == 1:
		op.end(errs.New(errs.ErrRange, "%s says %q", op.comm.name(r.rank), frame.Text))
	case frame.Kind == wire.MessageRefuse:
		op.end(errs.New(errs.ErrRevoked, "%s has given up receiving: %q", op.comm.name(r.rank), frame.Text))
	case frame.Kind == wire.MessageComplete && op.moved == op.Buffer.size:
		op.end(nil)
	case frame.Kind == wire.MessageCTS && frame.Size > op.allowed && frame.Size <= op.Buffer.size:
		op.allowed = frame.Size
		op.proceed()
	default:
		return wire.Violation("a reply of kind %d and size %d, when %d of %d bytes have gone", frame.Kind, frame.Size, op.moved, op.Buffer.size)
	}
	return nil
}

// streamFrom is the size from which a receive bypasses the cache, which it
// would only flush.
const streamFrom = 4 << 20

// A dataReceiver reads the chunks of rendezvous messages into their buffers.
type dataReceiver struct {
	target bufferView
	peeker transport.Peeker // the lane, if it can peek
	// bounce collects a body that cannot be read straight into its buffer.
	bounce *staging.Buffer
}

// sendCTS lets the sender of a rendezvous message go on, or completes the
// receive if all of it has arrived.
func (op *Op) sendCTS() {
	if op.moved == op.result.Size {
		op.end(nil)
		return
	}
	op.allowed = op.result.Size
	if op.stored {
		op.allowed = min(op.allowed, op.moved+stagingSize)
	}
	op.remote.queueControl(wire.Message{Kind: wire.MessageCTS, ID: op.id, Size: op.allowed})
}

// receiveData reads as much of a chunk as has arrived, without the lock.
func (r *remoteRank) receiveData(left int) (n int, err error) {
	op, into, size, err := r.acquireTarget(left)
	if err != nil {
		return 0, err
	} else if op == nil {
		return r.collect(left, func([]byte) {})
	}

	received := 0
	var fault error
	if op.op != 0 {
		n, err = r.collect(left, func(chunk []byte) {
			fault = memcopy.Catch(func() { reduce.Combine(op.typ, op.op, into[0], op.with[op.moved:][:size], chunk) })
			received = size
		})
	} else {
		n, err = r.endpoint.Transport().Read(into, size, op.mode())
		received = n
		if _, faulted := err.(*memcopy.Fault); faulted { //nolint:errorlint // a lane does not wrap it
			fault, err = err, nil
		} else if err != nil {
			received = 0 // they may be the zeros that pad a faulted frame
		}
	}
	r.target.release()

	r.lock()
	defer r.unlock()
	op.moved += int64(received)
	if !op.unref(fault) || op.moved < op.allowed {
		return n, err
	}
	if op.stored {
		op.save()
	} else {
		op.end(nil)
	}
	return n, err
}

// acquireTarget references the chunk's receive, and acquires the memory for its
// next bytes. It returns no receive if that has ended.
func (r *remoteRank) acquireTarget(left int) (op *Op, into [][]byte, size int, err error) {
	r.lock()
	defer r.unlock()
	op = r.rendezvousReceives[r.frame.ID]
	if op == nil || op.endIfCancelled() {
		return nil, nil, 0, nil
	}
	if op.op != 0 {
		left = r.size
	}
	if int64(left) > op.allowed-op.moved || (op.op != 0 && left%op.typ.Size() != 0) {
		return nil, nil, 0, wire.Violation("a chunk of %d bytes that was not asked for", r.size)
	}
	buffer, off := op.hostBuffer()
	fitting := buffer.fit(off, int64(left))
	into, ok := r.target.acquire(&buffer, off, fitting)
	if !ok {
		op.end(view.ErrRegionClosed)
		return nil, nil, 0, nil
	}
	op.refs++
	return op, into, int(fitting), nil
}

func (op *Op) mode() memcopy.Mode {
	if op.result.Size >= streamFrom && !op.stored {
		return memcopy.Streamed
	}
	return memcopy.Cached
}

// collect calls use once the whole chunk has arrived. If the lane can peek, use
// sees it in the lane's own memory.
func (r *remoteRank) collect(left int, use func(chunk []byte)) (int, error) {
	if r.peeker != nil {
		use(r.peeker.Peek())
		r.peeker.Discard()
		return left, nil
	}
	if r.bounce == nil {
		r.bounce = staging.Get()
	}
	n, err := r.read(r.bounce[r.size-left : r.size])
	if n == left && err == nil { // a faulted frame has its full length too
		use(r.bounce[:r.size])
		staging.Put(r.bounce)
		r.bounce = nil
	}
	return n, err
}
