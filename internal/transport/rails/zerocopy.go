package rails

import (
	"cmp"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file has zero-copy sends. The RMA queue writes a frame's body into the peer's ring, straight from the sender's
// memory. Once that has completed, one write sends the head and signals both, so the peer sees an ordinary record.
//
// If a reset drops the body, it is copied into the send buffer and sent like any other. That cannot wait for the old
// queue to drain, because the offer that drains it comes later in the ring. Nor need it wait: whatever the old queue
// still writes are the same bytes. Only the reuse of their place must wait.

// A zeroCopyRecord is a record whose body is not in the send buffer.
type zeroCopyRecord struct {
	slot             uint8
	start, body, end uint32 // positions
	pieces           [][]byte
	size             int
	completed        bool
	entry            queue.Entry[*zeroCopyRecord]
}

type zeroCopyRecords struct {
	bySlot   [wire.ReservedSlots]*zeroCopyRecord
	unposted queue.Of[*zeroCopyRecord]
	// While any dropped slots have not drained, the ring is not reused from staleAt on.
	undrained uint64
	staleAt   uint32
}

func (q *rmaQueue) Send(slot uint8, f *transport.Frame, locals []uint32) (full bool) {
	b, to := &q.batch, q.ring.at(q.lane.tx.reserveZeroCopy(slot, f))
	b.Write = true
	room := 0
	for i, piece := range f.Body {
		for len(piece) > 0 {
			if room == 0 || b.Ops[len(b.Ops)-1].Segments == q.rail.MaxSegments {
				b.Ops, room = append(b.Ops, nic.Op{Target: to}), q.rail.MaxMessage
			}
			n := min(len(piece), room)
			b.Segments = append(b.Segments, nic.Segment{Address: uint64(hostmem.Address(piece)), Size: uint32(n), Local: locals[i]})
			b.Ops[len(b.Ops)-1].Segments++
			piece, room, to.Address = piece[n:], room-n, to.Address+uint64(n)
		}
	}
	return q.Post(slot)
}

// reserveZeroCopy writes a frame's head, and returns the unit at which its body belongs.
func (p *producer) reserveZeroCopy(slot uint8, f *transport.Frame) uint32 {
	if p.bySlot[slot] == nil {
		p.bySlot[slot] = new(zeroCopyRecord)
	}
	r := p.bySlot[slot]
	if r.entry.Queued() { // its body has completed, and its head still waits for room in the queue
		r = new(zeroCopyRecord)
		p.bySlot[slot] = r
	}
	start, bodyAt := p.reserve(kindFrame, f.Head, f.Size)
	*r = zeroCopyRecord{slot: slot, start: start, body: start + uint32(bodyAt/unit), end: p.written, pieces: append(r.pieces[:0], f.Body...), size: f.Size}
	p.unposted.Push(&r.entry, r)
	return r.body % ringUnits
}

// completeZeroCopy takes the RMA queue's completions, before the engine gives the memory back. It reports whether more
// can be posted.
func (l *lane) completeZeroCopy(done *transport.Completions) (more bool) {
	more, err := l.tx.completeZeroCopy(done)
	l.fail(err) // after which nothing is posted
	return more
}

func (p *producer) completeZeroCopy(done *transport.Completions) (more bool, fault error) {
	for e := p.unposted.First(); e != nil; {
		r, slot := e.Value, uint64(1)<<e.Value.slot
		e = e.Next()
		if r.completed || (done.Completed|done.Dropped)&slot == 0 {
			continue
		}
		r.completed = done.Completed&slot != 0
		if !r.completed {
			fault = cmp.Or(fault, p.copier.Gather(p.at(r.body)[:r.size], r.pieces, memcopy.Cached))
			r.entry.Leave()
			if p.undrained == 0 {
				p.staleAt = r.start
			}
			p.undrained |= slot
		}
		clear(r.pieces)
		more = true
	}
	p.undrained &^= done.Drained
	return more, fault
}

// postable returns how far the send buffer can be posted in one piece, and the record whose body follows there, if any.
func (p *producer) postable() (to uint32, before *zeroCopyRecord) {
	switch e := p.unposted.First(); {
	case e == nil:
		return p.written, nil
	case e.Value.completed:
		return e.Value.body, e.Value
	default:
		return e.Value.start, nil
	}
}
