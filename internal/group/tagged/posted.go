package tagged

import (
	"maps"

	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file keeps the receives that wait for a letter. A few for each source are in a list, which is quickest to search.
// Any more are hashed, so that a letter never passes many that do not want it.

const maxListed = 8

// A pattern is what a receive wants. Its source is a rank of the office. That and its tag may be Any.
type pattern struct {
	source, tag int
	class       wire.Class
}

type hashedReceives struct {
	byPattern map[pattern]*queue.Of[*Op]
	sweepAt   int // a receive that is cancelled may leave an empty queue behind
}

// post has a receive or a probe wait for a letter.
func (b *Box) post(op *Op) {
	b.office.serial++
	op.serial = b.office.serial
	q, source := &b.wild, Any
	if op.Peer != Any {
		q, source = &b.slots[op.route.rank].posted[op.class], op.route.rank
	}
	if op.Verb == Probe {
		q = &b.probes
	} else if isFull(q) {
		q = b.hashed.queueFor(pattern{source, op.Tag, op.class})
	}
	q.Push(&op.inQueue, op)
}

func isFull(list *queue.Of[*Op]) bool {
	n := 0
	for e := list.First(); e != nil; e = e.Next() {
		n++
	}
	return n == maxListed
}

func (h *hashedReceives) queueFor(p pattern) *queue.Of[*Op] {
	if len(h.byPattern) >= h.sweepAt {
		maps.DeleteFunc(h.byPattern, func(_ pattern, q *queue.Of[*Op]) bool { return q.First() == nil })
		h.sweepAt = 2*len(h.byPattern) + maxListed
	}
	if h.byPattern == nil {
		h.byPattern = make(map[pattern]*queue.Of[*Op])
	}
	if h.byPattern[p] == nil {
		h.byPattern[p] = new(queue.Of[*Op])
	}
	return h.byPattern[p]
}

// receiveFor returns the earliest that matches a letter, or nil.
func (b *Box) receiveFor(l *letter) *Op {
	op := earlier(firstToWant(&b.slots[l.route.rank].posted[l.class], l), firstToWant(&b.wild, l))
	if len(b.hashed.byPattern) == 0 {
		return op
	}
	for _, source := range [...]int{l.route.rank, Any} {
		for _, tag := range [...]int{l.tag, Any} {
			if q := b.hashed.byPattern[pattern{source, tag, l.class}]; q != nil {
				op = earlier(op, firstToWant(q, l))
			}
		}
	}
	return op
}

func earlier(op, other *Op) *Op {
	if op == nil || (other != nil && other.serial < op.serial) {
		return other
	}
	return op
}

func firstToWant(q *queue.Of[*Op], l *letter) *Op {
	for e := q.First(); e != nil; e = e.Next() {
		if op := e.Value; op.class == l.class && op.wants(l) && (op.route == nil || op.route == l.route) {
			return op
		}
	}
	return nil
}
