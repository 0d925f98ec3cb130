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

// This file has the carrier write a frame's body into the peer's ring, straight from the sender's memory. The head
// follows once the body has landed, in a write that stands for both, so the peer sees an ordinary record.
//
// If the carrier drops the body, it is copied into the twin and goes like any other. That cannot wait for the fence,
// because the offer which brings the fence about lies behind it. Nor need it, since what the old queue may yet land
// are the same bytes. It is only the reuse of their place that must wait.

// A loan is a record whose body is not in the twin.
type loan struct {
	tag             uint8
	start, body, to uint32 // positions
	pieces          [][]byte
	size            int
	landed          bool
	entry           queue.Entry[*loan]
}

type loans struct {
	byTag    [wire.Slots]*loan
	unposted queue.Of[*loan]
	// While any dropped loans are unfenced, the ring is not reused from staleAt on.
	unfenced uint64
	staleAt  uint32
}

func (c *carrier) Send(tag uint8, f *transport.Frame, locals []uint32) (full bool) {
	b, to := &c.batch, c.ring.at(c.lane.tx.lend(tag, f))
	b.Write, b.Flush = true, true // the head goes by another queue
	room := 0
	for i, piece := range f.Body {
		for len(piece) > 0 {
			if room == 0 || b.Ops[len(b.Ops)-1].Segments == c.rail.MaxSegments {
				b.Ops, room = append(b.Ops, nic.Op{Target: to}), c.rail.MaxMessage
			}
			n := min(len(piece), room)
			b.Segments = append(b.Segments, nic.Segment{Address: uint64(hostmem.Address(piece)), Size: uint32(n), Local: locals[i]})
			b.Ops[len(b.Ops)-1].Segments++
			piece, room, to.Address = piece[n:], room-n, to.Address+uint64(n)
		}
	}
	return c.Post(tag)
}

// lend writes a frame's head, and returns the unit at which its body belongs.
func (p *producer) lend(tag uint8, f *transport.Frame) uint32 {
	if p.byTag[tag] == nil {
		p.byTag[tag] = new(loan)
	}
	n := p.byTag[tag]
	if n.entry.Queued() { // it has landed, and its head still waits for room in the queue
		n = new(loan)
		p.byTag[tag] = n
	}
	start, bodyAt := p.reserve(kindFrame, f.Head, f.Size)
	*n = loan{tag: tag, start: start, body: start + uint32(bodyAt/unit), to: p.written, pieces: append(n.pieces[:0], f.Body...), size: f.Size}
	p.unposted.Push(&n.entry, n)
	return n.body % ringUnits
}

// settle takes the carrier's news, before the engine gives the memory back. It reports whether more can be posted.
func (l *lane) settle(h *transport.Completions) (more bool) {
	more, err := l.tx.settle(h)
	l.fail(err) // after which nothing is posted
	return more
}

func (p *producer) settle(h *transport.Completions) (more bool, fault error) {
	for e := p.unposted.First(); e != nil; {
		n, tag := e.Value, uint64(1)<<e.Value.tag
		e = e.Next()
		if n.landed || (h.Completed|h.Dropped)&tag == 0 {
			continue
		}
		n.landed = h.Completed&tag != 0
		if !n.landed {
			fault = cmp.Or(fault, p.copier.Gather(p.at(n.body)[:n.size], n.pieces, memcopy.Cached))
			n.entry.Leave()
			if p.unfenced == 0 {
				p.staleAt = n.start
			}
			p.unfenced |= tag
		}
		clear(n.pieces)
		more = true
	}
	p.unfenced &^= h.Drained
	return more, fault
}

// postable returns how far the twin can be posted in one piece, and the loan whose body follows on there, if any.
func (p *producer) postable() (to uint32, before *loan) {
	switch e := p.unposted.First(); {
	case e == nil:
		return p.written, nil
	case e.Value.landed:
		return e.Value.body, e.Value
	default:
		return e.Value.start, nil
	}
}
