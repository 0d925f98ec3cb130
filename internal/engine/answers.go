package engine

import (
	"context"
	"maps"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/splice"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is what a responder keeps for each of the peer's slots, and what that costs.

type storeUse struct {
	share uint64
	write bool
}

// An answer is what a reply will say. The bytes of a read are looked up only when there is room to
// send them, so that the share is not held meanwhile.
type answer struct {
	inUse      bool
	mode       memcopy.Mode
	op         servedOp
	err        error
	flags      wire.Flags // of a success
	descriptor *wire.Descriptor
	result     []byte // the rest of the head, for any other success with no body
	size       int
	wanted     []wire.Extent
	loaded     *staging.Buffer
	maySplice  bool
	pipe       *splice.Pipe    // that is being filled, or holds the bytes in place of loaded
	borrowed   int64           // from the budget
	turn       semaphore       // that a loaded buffer holds until it is sent
	ctx        context.Context // made only for work that calls a store
	cancel     context.CancelFunc
}

// A slotQueue is a ring whose length is a power of two.
type slotQueue struct {
	ids          []uint16
	first, count int
}

func (q *slotQueue) push(id uint16) {
	if q.count == len(q.ids) {
		q.ids, q.first = slices.Concat(q.ids[q.first:], q.ids[:q.first], make([]uint16, max(q.count, wire.ReservedSlots))), 0
	}
	q.ids[(q.first+q.count)&(len(q.ids)-1)] = id
	q.count++
}

func (q *slotQueue) peek() uint16 { return q.ids[q.first] }

func (q *slotQueue) pop() uint16 {
	id := q.peek()
	q.first, q.count = (q.first+1)&(len(q.ids)-1), q.count-1
	return id
}

// slot returns an answer, which is valid until the next call for a slot that has not been used.
func (r *responder) slot(id uint16) *answer {
	if isReserved(id) {
		return &r.answers[id]
	}
	index := int(id - wire.ReservedSlots)
	if lacking := index + 1 - len(r.unreserved); lacking > 0 {
		r.unreserved = append(r.unreserved, make([]answer, lacking)...)
	}
	return &r.unreserved[index]
}

// afford reports whether a request may have the memory that it needs until it is answered.
func (r *responder) afford(id uint16, size int64) bool {
	if isReserved(id) {
		return true
	}
	ok := r.lane.link.borrow(size)
	if ok {
		r.slot(id).borrowed = size
	}
	return ok
}

// turnFor returns the semaphore that a request's worker needs to call a store.
func (r *responder) turnFor(id uint16, use storeUse) semaphore {
	if isReserved(id) {
		return nil
	}
	if r.turns == nil {
		r.turns = make(map[storeUse]semaphore)
	}
	if r.turns[use] == nil {
		if len(r.turns) >= wire.Slots {
			maps.DeleteFunc(r.turns, func(_ storeUse, s semaphore) bool { return len(s) == 0 })
		}
		r.turns[use] = make(semaphore, storeDepth)
	}
	return r.turns[use]
}
