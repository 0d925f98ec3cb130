package tagged

import (
	"maps"

	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file holds the posted receives. The first few for each source are in a
// list, which is quickest to search. The rest are hashed, so that a message
// never scans many that do not match it.

const maxListed = 8

// A pattern is what a receive matches. Its source is a world rank. That and its
// tag may be Any.
type pattern struct {
	source, tag int
	class       wire.Class
}

type hashedReceives struct {
	byPattern map[pattern]*queue.Of[*Op]
	sweepAt   int // a receive that is cancelled may leave an empty queue behind
}

// post queues a receive or a probe until a message matches it.
func (c *Comm) post(op *Op) {
	c.matcher.serial++
	op.serial = c.matcher.serial
	q, source := &c.anySource, Any
	if op.Peer != Any {
		q, source = &c.byRank[op.remote.rank].posted[op.class], op.remote.rank
	}
	if op.Kind == Probe {
		q = &c.probes
	} else if isFull(q) {
		q = c.hashed.queueFor(pattern{source, op.Tag, op.class})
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

func (h *hashedReceives) queueFor(key pattern) *queue.Of[*Op] {
	if len(h.byPattern) >= h.sweepAt {
		maps.DeleteFunc(h.byPattern, func(_ pattern, q *queue.Of[*Op]) bool { return q.First() == nil })
		h.sweepAt = 2*len(h.byPattern) + maxListed
	}
	if h.byPattern == nil {
		h.byPattern = make(map[pattern]*queue.Of[*Op])
	}
	if h.byPattern[key] == nil {
		h.byPattern[key] = new(queue.Of[*Op])
	}
	return h.byPattern[key]
}

// receiveFor returns the earliest posted receive that matches a message, or
// nil.
func (c *Comm) receiveFor(msg *message) *Op {
	op := earlier(firstMatch(&c.byRank[msg.remote.rank].posted[msg.class], msg), firstMatch(&c.anySource, msg))
	if len(c.hashed.byPattern) == 0 {
		return op
	}
	for _, source := range [...]int{msg.remote.rank, Any} {
		for _, tag := range [...]int{msg.tag, Any} {
			if q := c.hashed.byPattern[pattern{source, tag, msg.class}]; q != nil {
				op = earlier(op, firstMatch(q, msg))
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

func firstMatch(q *queue.Of[*Op], msg *message) *Op {
	for e := q.First(); e != nil; e = e.Next() {
		if op := e.Value; op.class == msg.class && op.matches(msg) && (op.remote == nil || op.remote == msg.remote) {
			return op
		}
	}
	return nil
}
