package tagged

import (
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A transmitter is the sending half of a route's driver.
type transmitter struct {
	source      lens
	streamsTurn bool
}

// Transmit sends one frame, if there is room.
func (r *route) Transmit() {
	r.lock()
	defer r.unlock()
	if r.isResuming() {
		r.transmitResume()
		return
	}
	op := r.nextSend()
	switch stream := r.streams.First(); {
	case len(r.notices) > 0:
		r.sendNotice()
	case stream != nil && (r.streamsTurn || op == nil):
		r.sendData(stream.Value)
	case op != nil && r.mayBeEager(op):
		r.sendEager(op)
	case op != nil:
		r.sendOffer(op)
	case r.counts != r.told && r.line.HasRoom(0):
		r.send(&wire.Mail{Kind: wire.MailCounts})
	}
	if r.nextSend() == nil && len(r.notices) == 0 && r.streams.First() == nil &&
		!r.owesCredit(wire.Tagged) && !r.owesCredit(wire.Collective) && r.work.Load() {
		r.work.Store(false)
	}
}

// nextSend returns a send that there is credit for. A small one is offered too, once the credit for bytes
// has run out, so that a receive can still reach past messages that nobody wants yet.
func (r *route) nextSend() *Op {
	if e := r.sends[wire.Collective].First(); e != nil && r.creditWith(e.Value) <= wire.OfferCredit {
		return e.Value
	}
	if e := r.sends[wire.Tagged].First(); e != nil && r.creditWith(e.Value) <= wire.OfferCredit {
		return e.Value
	}
	return nil
}

// creditWith returns how much is in use once the envelope of op has gone.
func (r *route) creditWith(op *Op) int64 {
	return int64(r.sent.Freed[op.class]-r.heard.Freed[op.class]) + wire.EnvelopeCost
}

func (r *route) mayBeEager(op *Op) bool {
	return op.Buffer.size <= wire.MaxEager && !op.stored && r.creditWith(op)+op.Buffer.size <= wire.EagerCredit
}

// sendAtOnce sends a message for its starter, if nothing is in its way.
func (r *route) sendAtOnce(op *Op) (sent bool) {
	if len(r.notices) == 0 && r.sends[op.class].First() == nil && r.mayBeEager(op) && r.line.TryAcquire() {
		sent = !r.isResuming() && r.line.HasRoom(int(op.Buffer.size)) && r.putEager(op) == nil
		r.line.Release()
	}
	return sent
}

func (r *route) send(m *wire.Mail) {
	_ = r.put(m, &r.counts, nil, 0) // it has no body to fault
}

// put sends any frame but a chunk of a large message.
func (r *route) put(m *wire.Mail, counts *wire.Counts, body [][]byte, size int) error {
	head := r.newHead(m, counts)
	if r.keeps && m.IsNumbered() {
		return r.keep(head, body, size)
	}
	return r.line.Send(head, body, size)
}

func (r *route) newHead(m *wire.Mail, counts *wire.Counts) []byte {
	m.Freed, m.Taken, m.Seen = counts.Freed, counts.Taken, r.seen
	r.told.Freed, r.told.Taken = counts.Freed, counts.Taken
	r.note(m.Kind)
	if m.WantsAck() {
		r.sent.Taken++
	}
	return m.Append(r.line.NewHead(m.Header()))
}

// sendNotice gives back no credit, which bounds the notices that a rank can cause without reading them.
func (r *route) sendNotice() {
	if !r.line.HasRoom(0) {
		return
	}
	m := &r.notices[r.noticed]
	_ = r.put(m, &wire.Counts{Taken: m.Taken, Freed: r.told.Freed}, nil, 0)
	r.noticed++
	if r.noticed == len(r.notices) {
		r.notices, r.noticed = r.notices[:0], 0
		if r.office.closing {
			r.office.changed.Broadcast()
		}
	}
}

func (r *route) sendEager(op *Op) {
	if op.endIfCancelled() || !r.line.HasRoom(int(op.Buffer.size)) {
		return
	}
	if err := r.putEager(op); err != nil {
		op.end(err)
		return
	}
	r.streamsTurn = true
	op.inQueue.Leave()
	r.awaitAck(op)
}

func (r *route) putEager(op *Op) error {
	size := op.Buffer.size
	body, ok := r.source.acquire(&op.Buffer, 0, size)
	if !ok {
		return view.ErrRegionClosed
	}
	m := wire.Mail{Kind: wire.MailEager, Class: op.class, Box: op.box.id, Tag: uint32(op.Tag)}
	err := r.put(&m, &r.counts, body, int(size))
	r.source.release()
	r.sent.Freed[op.class] += wire.EnvelopeCost + uint32(size)
	return err
}

func (r *route) awaitAck(op *Op) {
	if op.class == wire.Collective {
		op.end(nil) // what a collective waits for is its own result
		return
	}
	op.serial = uint64(r.sent.Taken)
	r.unacked.Push(&op.inQueue, op)
}

func (r *route) sendOffer(op *Op) {
	if op.endIfCancelled() || !r.line.HasRoom(0) {
		return
	}
	for r.lastID++; r.offered[r.lastID] != nil; {
		r.lastID++
	}
	op.inQueue.Leave()
	op.large, op.id = true, r.lastID
	r.offered[op.id] = op
	r.send(&wire.Mail{Kind: wire.MailOffer, Class: op.class, Box: op.box.id, Tag: uint32(op.Tag), ID: op.id, Size: op.Buffer.size})
	r.sent.Freed[op.class] += wire.EnvelopeCost
	r.streamsTurn = true
}

// sendData sends the next chunk of a large message, without the lock.
func (r *route) sendData(op *Op) {
	from, off := op.place()
	size := from.reach(off, min(r.chunk(), op.allowed-op.moved, from.size-off))
	if op.endIfCancelled() || !r.line.HasRoom(int(size)) {
		return
	}
	body, ok := r.source.acquire(&from, off, size)
	if !ok {
		op.end(view.ErrRegionClosed)
		return
	}
	head := r.newHead(&wire.Mail{Kind: wire.MailData, ID: op.id}, &r.counts)
	r.streamsTurn = false
	op.holds++
	r.unlock()
	lent := r.lend(op, head, body, int(size))
	var err error
	if !lent {
		err = r.line.Send(head, body, int(size))
	}
	r.source.release()
	r.lock()
	if lent {
		op.holds, op.loans, r.office.inPlace = op.holds+1, op.loans+1, r.office.inPlace+size
	} else if r.hasCards {
		r.office.staged += size
	}
	op.moved += size
	if op.letGo(err) {
		op.proceed()
	}
}

func (r *route) chunk() int64 { return int64(r.line.Attributes().MinChunk) }

// proceed puts a large send in its route's queue of streams for just as long as it has bytes ready to go.
func (op *Op) proceed() {
	switch {
	case op.holds > op.loans: // it comes back here when the hold ends
	case op.moved == op.allowed:
		op.inQueue.Leave()
	case op.stored && (op.moved < op.loadedFrom || op.moved >= op.loadedTo):
		op.inQueue.Leave()
		op.load()
	case !op.inQueue.Queued():
		op.route.streams.Push(&op.inQueue, op)
		op.route.stir()
	}
}
