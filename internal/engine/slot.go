package engine

import "github.com/ferry-xfer/ferry/internal/wire"

// This file follows chunks from their claim until they have landed or failed, under the peer's lock.

const allSlots = 1<<wire.Slots - 1

// A sendQueue is what a lane has in flight.
type sendQueue struct {
	lane *lane

	slots         [wire.Slots]slot
	freeSlots     uint64
	cancelPending uint64
	bulkBytes     int
	bulkWentLast  bool
	stagedChunks  int
	objectChunks  int
}

// nextCancel returns the bit of a slot for which a cancel is due, or zero.
func (q *sendQueue) nextCancel() uint64 {
	q.lane.peer.mu.Lock()
	defer q.lane.peer.mu.Unlock()
	lowest := q.cancelPending & -q.cancelPending
	q.cancelPending &^= lowest
	if q.cancelPending != 0 {
		q.lane.out.control.Or(controlCancel)
	}
	return lowest
}

// A slot remembers the chunk that was sent with one tag, until its reply.
type slot struct {
	request *Request // nil once the run has failed
	// abandoned marks the write of a failed run, which may still land.
	abandoned bool
	// loading marks a write that is still being read from its store, and will not leave if its run fails.
	loading bool
	chunkRange
}

// A chunkRange is the part of a slot that the lane's driver may read without the lock.
type chunkRange struct {
	op     wire.Op
	bulk   bool
	staged bool
	object bool // it is a read of a share with objects
	off    int64
	size   int
}

// account adds a chunk to what the lane has in flight, or with a sign of -1 takes it away.
func (l *lane) account(c *chunkRange, sign int) {
	if c.object {
		l.queue.objectChunks += sign
	}
	if c.staged {
		l.queue.stagedChunks += sign
	} else if c.bulk {
		l.queue.bulkBytes += sign * c.size
	}
}

// refSlot returns the request that a tag belongs to, with a hold on it, or nil if its run has failed.
func (q *sendQueue) ref(id uint8) *Request {
	l, p := q.lane, q.lane.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	r := l.queue.slots[id].request
	if r == nil || r.failIfCancelled() {
		return nil
	}
	l.queue.slots[id].loading = false
	r.refs++
	return r
}

// restage counts a chunk that was claimed for a card as the staged one that it has turned out to be.
func (q *sendQueue) restage(c *chunk) {
	l, p := q.lane, q.lane.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &l.queue.slots[c.id]
	l.account(&s.chunkRange, -1)
	s.staged, s.loading = true, c.op == wire.OpWrite && c.request.plan.StagedHere
	l.account(&s.chunkRange, 1)
	c.request.staging++
}

// completeSlot frees a tag whose chunk has landed, or has failed with err and can no longer land. It
// reports whether it woke a parked goroutine.
func (q *sendQueue) complete(id uint8, err error) (woke bool) {
	l, p := q.lane, q.lane.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &l.queue.slots[id]
	l.queue.freeSlots |= 1 << id
	l.queue.cancelPending &^= 1 << id
	l.account(&s.chunkRange, -1)
	if s.abandoned {
		s.abandoned = false
		p.abandonedWrites--
		if p.abandonedWrites == 0 {
			p.fenceLifts++
			l.link.wakeAll()
		}
	}
	r := s.request
	if r == nil {
		return false
	}
	s.request = nil
	r.inFlight--
	if s.staged {
		r.staging--
		if l.extra && r.issued < r.size {
			l.link.lanesFor(true)[0].wake() // this stripe may rest, and the run may have no chunk on any other
		}
	}
	if err != nil {
		return r.fail(err)
	}
	r.breaks = 0
	if s.op != wire.OpNotify {
		r.completed += int64(s.size)
	}
	if r.notifyRefused && r.completed == r.size {
		return r.fail(errNotificationRefused)
	}
	if r.notifyPending && r.completed == r.size {
		l.link.lanes[0].wake()
	}
	r.failIfCancelled()
	return r.finishIfDone()
}

// detach removes every pointer that the peer has to a failed run. Replies to it are then discarded.
func (p *Peer) detach(r *Request) {
	r.dataEntry.Leave()
	r.notifyEntry.Leave()
	if p.link == nil {
		return
	}
	if r.notifyPending {
		p.link.lanes[0].wake() // the next note may be free to go
	}
	for _, l := range p.link.lanes {
		for id := 0; id < wire.Slots && r.inFlight > 0; id++ {
			s := &l.queue.slots[id]
			if s.request == r && (s.object || s.op == wire.OpDelegate) {
				l.queue.cancelPending |= 1 << id
				l.out.queueControl(controlCancel)
			}
			mayLand := (s.op == wire.OpWrite && !s.loading) || s.op == wire.OpDelegate
			// A write to this same agent is waited for instead. No peer can hang it, and a fence would
			// not keep it from landing over a later local copy.
			if s.request != r || (mayLand && p.isSelf()) {
				continue
			}
			s.request = nil
			r.inFlight--
			s.abandoned = mayLand
			if s.abandoned {
				p.abandonedWrites++
			}
		}
	}
}
