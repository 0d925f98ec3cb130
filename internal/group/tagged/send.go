package tagged

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A transmitter is the poller's state for frames to one rank.
type transmitter struct {
	source       bufferView
	preferStream bool
	shortHead    wire.ShortHead
}

// Transmit sends one frame, if there is room.
func (r *remoteRank) Transmit() {
	r.lock()
	defer r.unlock()
	if r.isResuming() {
		r.transmitResume()
		return
	}
	op := r.nextSend()
	switch stream := r.streams.First(); {
	case len(r.control) > 0:
		r.sendControl()
	case stream != nil && (r.preferStream || op == nil):
		r.sendData(stream.Value)
	case op != nil && r.mayBeEager(op):
		r.sendEager(op)
	case op != nil:
		r.sendRTS(op)
	case r.counts != r.reported && r.endpoint.HasRoom(0):
		r.send(&wire.Message{Kind: wire.MessageCounts})
	}
	if r.nextSend() == nil && len(r.control) == 0 && r.streams.First() == nil &&
		!r.owesCredit(wire.Tagged) && !r.owesCredit(wire.Collective) && r.work.Load() {
		r.work.Store(false)
	}
}

// nextSend returns a send that has credit. Once the eager credit has run out,
// small messages use a rendezvous too, so that a receive can still match one
// behind many unexpected ones.
func (r *remoteRank) nextSend() *Op {
	if e := r.sends[wire.Collective].First(); e != nil && r.creditWith(wire.Collective) <= wire.RendezvousCredit {
		return e.Value
	}
	if e := r.sends[wire.Tagged].First(); e != nil && r.creditWith(wire.Tagged) <= wire.RendezvousCredit {
		return e.Value
	}
	return nil
}

// creditWith returns how much credit is in use once another envelope has been
// sent.
func (r *remoteRank) creditWith(class wire.Class) int64 {
	return int64(r.sent.Freed[class]-r.received.Freed[class]) + wire.EnvelopeCost
}

func (r *remoteRank) mayBeEager(op *Op) bool {
	return op.Buffer.size <= wire.MaxEager && !op.stored && r.creditWith(op.class)+op.Buffer.size <= wire.EagerCredit
}

// sendInline sends an eager message on the caller's goroutine, if nothing is
// queued before it and the lane is free.
func (r *remoteRank) sendInline(op *Op) (sent bool) {
	if len(r.control) == 0 && r.sends[op.class].First() == nil && r.mayBeEager(op) && r.endpoint.TryAcquire() {
		sent = !r.isResuming() && r.endpoint.HasRoom(int(op.Buffer.size)) && r.putEager(op) == nil
		r.endpoint.Release()
	}
	return sent
}

func (r *remoteRank) send(frame *wire.Message) {
	_ = r.put(frame, &r.counts, nil, 0) // it has no body to fault
}

// put sends any frame but a chunk of a rendezvous message.
func (r *remoteRank) put(frame *wire.Message, counts *wire.Counts, body [][]byte, size int) error {
	head := r.newHead(frame, counts)
	if r.resumable && frame.IsNumbered() {
		return r.keep(head, body, size)
	}
	return r.endpoint.Send(head, body, size)
}

func (r *remoteRank) newHead(frame *wire.Message, counts *wire.Counts) []byte {
	frame.Freed, frame.Acked, frame.Seen = counts.Freed, counts.Acked, r.seen
	r.reported.Freed, r.reported.Acked = counts.Freed, counts.Acked
	r.trackStream(frame.Kind)
	if frame.WantsAck() {
		r.sent.Acked++
	}
	return frame.Append(r.endpoint.NewHead(frame.Header()))
}

// sendControl returns no credit, which bounds the control frames that a rank
// can cause without reading them.
func (r *remoteRank) sendControl() {
	if !r.endpoint.HasRoom(0) {
		return
	}
	frame := &r.control[r.controlSent]
	_ = r.put(frame, &wire.Counts{Acked: frame.Acked, Freed: r.reported.Freed}, nil, 0)
	r.controlSent++
	if r.controlSent == len(r.control) {
		r.control, r.controlSent = r.control[:0], 0
		if r.matcher.closing {
			r.matcher.changed.Broadcast()
		}
	}
}

func (r *remoteRank) sendEager(op *Op) {
	if op.endIfCancelled() || !r.endpoint.HasRoom(int(op.Buffer.size)) {
		return
	}
	if err := r.putEager(op); err != nil {
		op.end(err)
		return
	}
	r.preferStream = true
	op.inQueue.Leave()
	r.awaitAck(op)
}

func (r *remoteRank) putEager(op *Op) error {
	size := op.Buffer.size
	body, ok := r.source.acquire(&op.Buffer, 0, size)
	if !ok {
		return view.ErrRegionClosed
	}
	frame := wire.Message{Kind: wire.MessageEager, Class: op.class, Comm: op.comm.id, Tag: uint32(op.Tag)}
	err := r.put(&frame, &r.counts, body, int(size))
	r.source.release()
	r.sent.Freed[op.class] += wire.EnvelopeCost + uint32(size)
	return err
}

func (r *remoteRank) awaitAck(op *Op) {
	if op.class == wire.Collective {
		op.end(nil) // what a collective waits for is its own result
		return
	}
	op.serial = uint64(r.sent.Acked)
	r.unacked.Push(&op.inQueue, op)
}

func (r *remoteRank) sendRTS(op *Op) {
	if op.endIfCancelled() || !r.endpoint.HasRoom(0) {
		return
	}
	for r.lastID++; r.rendezvousSends[r.lastID] != nil; {
		r.lastID++
	}
	op.inQueue.Leave()
	op.rendezvous, op.id = true, r.lastID
	r.rendezvousSends[op.id] = op
	r.send(&wire.Message{Kind: wire.MessageRTS, Class: op.class, Comm: op.comm.id, Tag: uint32(op.Tag), ID: op.id, Size: op.Buffer.size})
	r.sent.Freed[op.class] += wire.EnvelopeCost
	r.preferStream = true
}

// sendData sends the next chunk of a rendezvous message, without the lock.
func (r *remoteRank) sendData(op *Op) {
	from, off := op.hostBuffer()
	size := from.fit(off, min(r.chunk(), op.allowed-op.moved, from.size-off))
	if op.endIfCancelled() || !r.endpoint.HasRoom(int(size)) {
		return
	}
	body, ok := r.source.acquire(&from, off, size)
	if !ok {
		op.end(view.ErrRegionClosed)
		return
	}
	head := r.newHead(&wire.Message{Kind: wire.MessageData, ID: op.id}, &r.counts)
	r.preferStream = false
	op.refs++
	r.unlock()
	posted := r.sendZeroCopy(op, head, body, int(size))
	var err error
	if !posted {
		err = r.endpoint.Send(head, body, int(size))
	}
	r.source.release()
	r.lock()
	if posted {
		op.refs, op.zeroCopyRefs, r.matcher.zeroCopyBytes = op.refs+1, op.zeroCopyRefs+1, r.matcher.zeroCopyBytes+size
	} else if r.hasNIC {
		r.matcher.copiedBytes += size
	}
	op.moved += size
	if op.unref(err) {
		op.proceed()
	}
}

func (r *remoteRank) chunk() int64 { return int64(r.endpoint.Attributes().SmallChunk) }

// proceed keeps a rendezvous send in the queue of streams for just as long as
// it has bytes ready to go.
func (op *Op) proceed() {
	switch {
	case op.refs > op.zeroCopyRefs: // proceed is called again when that reference is dropped
	case op.moved == op.allowed:
		op.inQueue.Leave()
	case op.stored && (op.moved < op.loadedFrom || op.moved >= op.loadedTo):
		op.inQueue.Leave()
		op.load()
	case !op.inQueue.Queued():
		op.remote.streams.Push(&op.inQueue, op)
		op.remote.markPending()
	}
}

// A zeroCopySend is a chunk that a NIC is reading from a send's buffer. It
// holds a reference to the send, and the guards of the memory and its
// registrations. The engine cancels it if the NIC is stuck.
type zeroCopySend struct {
	remote *remoteRank
	op     *Op
	guards guard.Set
}

// A zeroCopyState is the part of a remoteRank that makes zero-copy sends.
type zeroCopyState struct {
	hasNIC bool
	rail   int // the NIC's index in the registration cache

	// Only the poller uses these.
	spareSends []*zeroCopySend
	localKeys  []uint32
}

// attachNIC is part of Connected.
func (r *remoteRank) attachNIC() {
	m := r.matcher
	r.hasNIC = r.endpoint.Rail() != nil
	if !r.hasNIC {
		return
	}
	if m.cache == nil {
		m.cache = reg.NewCache(m.Bounds, m.Logger)
	}
	r.rail = m.cache.AddRail(r.endpoint.Device())
}

// sendZeroCopy sends a chunk that r.source has acquired, if it is registered
// and the NIC has room.
func (r *remoteRank) sendZeroCopy(op *Op, head []byte, body [][]byte, size int) (posted bool) {
	if !r.hasNIC || op.regs == nil {
		return false
	}
	if len(r.spareSends) == 0 {
		r.spareSends = append(r.spareSends, &zeroCopySend{remote: r})
	}
	n := r.spareSends[len(r.spareSends)-1]
	n.guards, r.localKeys = r.source.appendGuards(n.guards), r.localKeys[:0]
	if op.regs.AppendLocalKeys(body, r.rail, &r.localKeys, &n.guards) && n.guards.Acquire() {
		if r.endpoint.SendZeroCopy(head, body, size, r.localKeys, n) {
			n.op, r.spareSends = op, r.spareSends[:len(r.spareSends)-1]
			return true
		}
		n.guards.Release()
	}
	n.reset()
	return false
}

func (n *zeroCopySend) reset() {
	clear(n.guards)
	n.op, n.guards = nil, n.guards[:0]
}

func (n *zeroCopySend) Cancelled() bool {
	n.remote.lock()
	defer n.remote.unlock()
	return n.op.endIfCancelled() || slices.ContainsFunc(n.guards, (*guard.Guard).Closing)
}

func (n *zeroCopySend) Complete() {
	r, op := n.remote, n.op
	n.guards.Release()
	n.reset()
	r.spareSends = append(r.spareSends, n)
	r.lock()
	defer r.unlock()
	op.zeroCopyRefs--
	op.unref(nil)
}

// releaseRegistrations ends a transfer's use of the cache. If that may block,
// it leaves it to a worker with a reference, and returns true.
func (op *Op) releaseRegistrations() (deferred bool) {
	regs := op.regs
	op.regs = nil
	if op.sharesRegs {
		return false
	}
	if !regs.Blocks() {
		regs.Release()
		return false
	}
	op.onWorker(func() error {
		regs.Release()
		return nil
	}, nil)
	return true
}
