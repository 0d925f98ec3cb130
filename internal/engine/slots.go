package engine

import (
	"math/bits"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the half of a send queue that has the chunks in flight, from their claim to their reply.

func isReserved(id uint16) bool { return id < wire.ReservedSlots }

func (q *sendQueue) slot(id uint16) *slot {
	if isReserved(id) {
		return &q.slots[id]
	}
	return &q.unreserved[id-wire.ReservedSlots]
}

func (q *sendQueue) slotCount() uint16 { return uint16(wire.ReservedSlots + len(q.unreserved)) }

// A slot remembers a chunk until its reply.
type slot struct {
	request *Request // nil once the transfer has been detached
	// abandoned marks a write of a failed transfer, which may still arrive.
	abandoned bool
	// loading marks a write that is still being read from its store, and will not leave if its transfer fails.
	loading bool
	busy    bool // it counts towards its link's busyLanes
	// borrowed marks a read that has a staging buffer set aside from the budget.
	borrowed bool
	// unanswered is the poller's. It is set from when the frame leaves until its reply starts to arrive.
	unanswered bool
	// validating is the poller's too. It marks a read whose bytes were spliced, and are in place.
	validating bool
	departure  departure
	orphan     *orphan // kept from one use to the next
	chunkRange
}

// A chunkRange is the part of a slot that only the poller changes, and that it may read without the lock.
type chunkRange struct {
	op     wire.Op
	bulk   bool
	staged bool
	object bool   // it is a read of a share with objects
	serial uint32 // of a counted write, or of its early notification
	off    int64
	size   int
}

func (c *chunkRange) isEarly() bool { return c.op == wire.OpNotify && c.serial != 0 }

// occupy gives a chunk its slot and its reference. The caller holds the request's lock too.
func (q *sendQueue) occupy(r *Request, c *chunk) *slot {
	l := q.lane
	busy := l.link.hasExtraLanes && !c.orphaned // whose reply is delayed, and says nothing of the link
	if busy {
		if l.takesSmall && r.size <= int64(l.link.SmallChunk) {
			l.link.noticeSmall()
		}
		q.busySlots++
		if q.busySlots == 1 {
			l.link.busyLanes.Add(1)
		}
	}
	q.bulkWentLast = c.bulk
	c.request, c.id = r, q.takeSlot(c.unreserved)
	s := q.slot(c.id)
	*s = slot{request: r, loading: c.staged && c.op == wire.OpWrite && r.plan.StagedHere, busy: busy, orphan: s.orphan, chunkRange: c.chunkRange}
	if !c.unreserved {
		q.account(&c.chunkRange, 1)
	}
	if l.link.GrowsWindow && !r.waitsOnObjects() && !c.isEarly() && !c.orphaned {
		s.departure = q.window.depart(&c.chunkRange, clock.Now())
		if l.rail != nil && c.bulk {
			l.link.balance.depart(l.rail, s.departure)
		}
	}
	r.inFlight++
	if c.staged {
		r.staging++
	}
	r.refs++
	return s
}

func (q *sendQueue) takeSlot(unreserved bool) (id uint16) {
	q.inFlight++
	switch free := len(q.freeUnreserved); {
	case !unreserved:
		id = uint16(bits.TrailingZeros64(q.freeSlots))
		q.freeSlots &^= 1 << id
	case free > 0:
		id, q.freeUnreserved = q.freeUnreserved[free-1], q.freeUnreserved[:free-1]
	default:
		id = q.slotCount()
		q.unreserved = append(q.unreserved, slot{})
	}
	return id
}

// freeSlot undoes occupy on the queue's side.
func (q *sendQueue) freeSlot(id uint16, err error) {
	k, s := q.lane.link, q.slot(id)
	s.request, s.abandoned = nil, false
	if isReserved(id) {
		q.freeSlots |= 1 << id
		q.cancelPending &^= 1 << id
		q.account(&s.chunkRange, -1)
	} else {
		q.freeUnreserved = append(q.freeUnreserved, id)
	}
	if _, ok := s.takeOrphan(); ok {
		k.peer.orphanEnded()
	}
	if s.borrowed {
		k.repay(bufferCost)
	}
	switch {
	case s.departure.cost == 0:
	case err == nil:
		q.window.deliver(s.departure, clock.Now())
	default:
		q.window.forget(s.departure)
	}
	if rail := q.lane.rail; rail != nil && s.bulk && s.departure.cost != 0 {
		k.balance.end(rail, s.departure, err == nil)
	}
	q.inFlight--
	if s.busy {
		q.busySlots--
		if q.busySlots == 0 {
			k.busyLanes.Add(-1)
		}
	}
}

// trim is for the poller of a lane that has been idle.
func (q *sendQueue) trim() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.inFlight == 0 {
		q.unreserved, q.freeUnreserved = nil, nil
	}
}

// account adds a chunk to what the reserved slots hold, or with a sign of -1 takes it away.
func (q *sendQueue) account(c *chunkRange, sign int) {
	if c.object {
		q.objectChunks += sign
	}
	if c.staged {
		q.stagedChunks += sign
	} else if c.bulk {
		q.bulkBytes += sign * c.size
	}
}

// ref returns a slot's request with a reference, or nil if its transfer has failed.
func (q *sendQueue) ref(id uint16) *Request {
	q.mu.Lock()
	r := q.slot(id).request
	if r == nil {
		q.mu.Unlock()
		return nil
	}
	r.mu.Lock()
	r.failIfCancelled()
	failed := r.err != nil
	if !failed {
		q.slot(id).loading = false
		r.refs++
	}
	q.mu.Unlock()
	r.unlock()
	if failed {
		return nil
	}
	return r
}

// restage counts a chunk that was claimed for a NIC as the staged one that it has turned out to be.
func (q *sendQueue) restage(c *chunk) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s, r := &q.slots[c.id], c.request
	q.account(&s.chunkRange, -1)
	s.staged, s.loading = true, c.op == wire.OpWrite && r.plan.StagedHere
	q.account(&s.chunkRange, 1)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.staging++
}

// complete frees a slot whose chunk is in place, or has failed with err and can no longer arrive. It
// reports whether it woke a parked goroutine.
func (q *sendQueue) complete(id uint16, err error) (woke bool) {
	l := q.lane
	q.mu.Lock()
	s := q.slot(id)
	r, abandoned, sent, roundTrip := s.request, s.abandoned, s.chunkRange, q.window.minRTT
	q.freeSlot(id, err)
	if r == nil {
		q.mu.Unlock()
		if abandoned {
			l.peer.liftFence(l.link)
		}
		return false
	}
	r.mu.Lock()
	q.mu.Unlock()
	r.inFlight--
	if sent.staged {
		r.staging--
		if lanes := r.lanes(); len(lanes) > 0 && r.issued < r.size && (l.extra || !slices.Contains(lanes, l)) {
			lanes[0].wake() // this lane may take no more, and the transfer may have no chunk on any other
		}
	}
	if err == errNoRoom { //nolint:errorlint // it is never wrapped
		r.giveBack(sent)
		return r.unlock()
	} else if err != nil {
		r.fail(err)
		return r.unlock()
	}
	r.breaks = 0
	if sent.bulk {
		l.link.measure(r, sent.size, roundTrip)
	}
	if sent.isEarly() && r.issued == r.size {
		r.confirmed, r.completed = true, r.size // the owner may close at once, and other lanes' replies be too late
	} else if sent.op != wire.OpNotify && !r.confirmed {
		r.completed += int64(sent.size)
	}
	if r.notifyRefused && r.completed == r.size {
		r.fail(errNotificationRefused)
	}
	if r.notifyPending && r.completed == r.size {
		l.link.first.wake()
	}
	r.failIfCancelled()
	return r.unlock()
}

// refuse frees a slot whose chunk the peer has had no room for, and queues the chunk again. It is the poller's.
func (q *sendQueue) refuse(id uint16) {
	l := q.lane
	q.mu.Lock()
	q.window.backOff(clock.Now())
	q.mu.Unlock()
	r := q.ref(id)
	l.completeSlot(id, errNoRoom)
	if r != nil {
		l.peer.rejoin(r)
		l.unref(r, nil)
	}
}

// abandon takes a failed or confirmed transfer out of the slots, and raises the fence for its writes. The caller holds the peer's lock.
func (q *sendQueue) abandon(r *Request) {
	p := q.lane.peer
	q.mu.Lock()
	defer q.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	for id := uint16(0); id < q.slotCount() && r.inFlight > 0; id++ {
		s := q.slot(id)
		if s.request != r {
			continue
		}
		// Were the peer's object store stalled, the slot would stay taken, and a write would keep the fence up. An
		// early notification would wait for chunks that may never come.
		if s.object || s.op == wire.OpDelegate || s.isEarly() {
			q.cancelPending |= 1 << id
			q.lane.out.queueControl(controlCancel)
		}
		mayArrive := (s.op == wire.OpWrite && !r.confirmed && !s.loading) || s.op == wire.OpDelegate
		// A write to this same agent is waited for instead. No peer can hang it, and a fence would
		// not keep it from arriving over a later local copy.
		if mayArrive && p.isSelf() {
			continue
		}
		s.request, s.abandoned = nil, mayArrive
		r.inFlight--
		if s.abandoned {
			p.fence.abandoned.Add(1)
		}
	}
}

// nextCancel returns a reserved slot for which a cancel is due, or else an unreserved one. Completing a slot clears its
// bit, so it cannot have been used again.
func (q *sendQueue) nextCancel() uint16 {
	q.mu.Lock()
	defer q.mu.Unlock()
	lowest := uint16(bits.TrailingZeros64(q.cancelPending))
	q.cancelPending &^= 1 << lowest
	if q.cancelPending != 0 {
		q.lane.out.control.Or(controlCancel)
	}
	return lowest
}

// rewind gives the chunks of a lane that has stopped back to their transfers, and returns those that have none.
func (q *sendQueue) rewind() (orphans []orphan) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for id := range q.slotCount() {
		s := q.slot(id)
		if r := s.request; r != nil && s.op != wire.OpNotify {
			r.mu.Lock()
			r.giveBack(s.chunkRange)
			r.mu.Unlock()
		}
		if o, ok := s.takeOrphan(); ok {
			orphans = append(orphans, o)
		}
		s.request = nil
	}
	return orphans
}
