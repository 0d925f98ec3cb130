package engine

import (
	"math/bits"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/base/spin"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// These limit the chunks in reserved slots. Only the window limits the others.
const (
	allSlots = 1<<wire.ReservedSlots - 1
	// bulkSlots leaves some of a lane's slots for small requests.
	bulkSlots = wire.ReservedSlots * 3 / 4
	// Chunks that involve a store are bounded by number, for each transfer and for each lane, which bounds the staging
	// buffers too. They do not count against MaxInFlight, so a slow store cannot use that up.
	stagedDepth = 4
	stagedSlots = bulkSlots / 2
	// A chunk may wait for a GPU at each end, as well as for the link. This is one for each of a GPU's streams.
	gpuStagedDepth = 8
	// Each chunk of a peer's object waits on a network, so one transfer may have many. They leave some slots to
	// other stores.
	objectSlots = stagedSlots * 2 / 3
)

// A sendQueue has the transfers that a lane may send chunks of, and the chunks that it has in flight. A bulk transfer
// is in the queue of every bulk lane, and each claims its next chunk when it has room.
type sendQueue struct {
	lane *lane
	// failed are the transfers that a claim has found to have failed. It is the poller's.
	failed []*Request

	mu           sync.Mutex
	small, bulk  transferQueue
	inFlight     int // chunks
	busySlots    int
	bulkWentLast bool
	outpaced     bool // the latest claim has left a chunk to a faster rail, and takes none of a later transfer

	// The reserved slots, and what is in them.
	slots         [wire.ReservedSlots]slot
	freeSlots     uint64
	cancelPending uint64 // the slots whose work the peer is to be told to give up
	bulkBytes     int
	stagedChunks  int
	objectChunks  int

	window         window
	unreserved     []slot // only the poller adds to it
	freeUnreserved []uint16
}

// A chunk is a claim to send one frame. It comes with a reference to the request.
type chunk struct {
	request    *Request
	id         uint16
	unreserved bool // it may not have a reserved slot
	// startsNotification says that the frame does, and has used credit for it.
	startsNotification bool
	orphaned           bool // its transfer will not wait for the reply
	again              bool // a NIC has dropped it
	chunkRange
}

// A transferQueue keeps transfers apart by class, so that a lane can pass over all that wait for the same thing at once.
type transferQueue struct {
	byClass [classes]queue.Of[*queueEntry]
	used    uint16 // has a bit for each class that may have transfers
	pushes  uint64
}

// A queueEntry is a transfer's place in one lane's queue, under that queue's lock.
type queueEntry struct {
	queue.Entry[*queueEntry]
	request  *Request
	queuedAt uint64
	claimed  int64 // bytes, by this lane since the transfer joined it
}

// What a lane looks at to hold a transfer back, beside that transfer's own chunks in flight.
const (
	classWrites = 1 << iota
	classStores
	classObjects
	classRMA
	classes
)

func (r *Request) class() (class int) {
	if r.writes() {
		class |= classWrites
	}
	if r.plan.HasStores() {
		class |= classStores
	}
	if r.plan.ObjectsThere {
		class |= classObjects
	}
	if r.plan.NoRMA == nil {
		class |= classRMA
	}
	return class
}

func (q *transferQueue) push(e *queueEntry) {
	class := e.request.class()
	q.pushes++
	e.queuedAt = q.pushes
	q.used |= 1 << class
	q.byClass[class].Push(&e.Entry, e)
}

func (q *transferQueue) isEmpty() bool {
	for ; q.used != 0; q.used &= q.used - 1 {
		if q.byClass[bits.TrailingZeros16(q.used)].First() != nil {
			return false
		}
	}
	return true
}

func (q *sendQueue) join(r *Request, e *queueEntry, bulk bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e.request, e.claimed = r, 0
	if bulk {
		q.bulk.push(e)
	} else {
		q.small.push(e)
	}
}

func (q *sendQueue) leave(r *Request, e *queueEntry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if e.Queued() {
		r.mu.Lock()
		e.Leave()
		r.queued--
		r.mu.Unlock()
	}
}

func (q *sendQueue) isEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.small.isEmpty() && q.bulk.isEmpty()
}

// claim fills in the lane's next chunk, if there is one. It reports whether anything is still queued after that.
// It takes the peer's lock only on the first lane, while notifications are queued.
func (q *sendQueue) claim(c *chunk) (backlog bool) {
	l, p := q.lane, q.lane.peer
	if l.link.dead.Load() {
		return false
	}
	notifying := l.takesSmall && p.notifying.Load()
	if notifying {
		p.mu.Lock()
	}
	q.mu.Lock()
	if (q.freeSlots == 0 || !q.choose(c, notifying)) && q.window.hasRoom() {
		q.chooseUnreserved(c, notifying)
	}
	backlog = !q.small.isEmpty() || !q.bulk.isEmpty()
	q.mu.Unlock()
	if notifying {
		backlog = p.stillNotifying() || backlog
		p.mu.Unlock()
	}
	for i, r := range q.failed {
		l.woke, q.failed[i] = r.conclude() || l.woke, nil
	}
	q.failed = q.failed[:0]
	return backlog
}

func (q *sendQueue) choose(c *chunk, notifying bool) bool {
	l := q.lane
	roomForBulk := !q.bulk.isEmpty() && q.hasRoomForBulk() && !l.throttled()
	// Small requests go first, but a stream of them must not starve a large one, even of slots. Nor
	// may a large one starve them, on a lane that has room for only one chunk.
	if roomForBulk && q.bulkBytes == 0 && !q.bulkWentLast && q.chooseData(&q.bulk, c, notifying) {
		return true
	}
	if (notifying && q.chooseNotification(c)) || q.chooseData(&q.small, c, notifying) {
		return true
	}
	return roomForBulk && (q.bulkBytes == 0 || bits.OnesCount64(q.freeSlots) > wire.ReservedSlots-bulkSlots) && q.chooseData(&q.bulk, c, notifying)
}

func (q *sendQueue) hasRoomForBulk() bool {
	k := q.lane.link
	return q.bulkBytes < k.MaxInFlight || (q.bulkBytes < k.ContendedInFlight && spin.Contended())
}

func (q *sendQueue) chooseUnreserved(c *chunk, notifying bool) bool {
	if len(q.freeUnreserved) == 0 && q.slotCount() == wire.Slots {
		return false
	}
	c.unreserved = true
	return (notifying && q.chooseNotification(c)) || q.chooseData(&q.small, c, notifying) ||
		(!q.bulk.isEmpty() && !q.lane.throttled() && q.chooseData(&q.bulk, c, notifying))
}

// chooseData takes a chunk from the oldest transfer that can give one, which then goes to the back unless it keeps its place.
// It passes only transfers that have or had chunks in flight, which the slots bound, and those that it removes.
func (q *sendQueue) chooseData(from *transferQueue, c *chunk, notifying bool) bool {
	var heads [classes]*queue.Entry[*queueEntry]
	n := 0
	for used := from.used; used != 0; used &= used - 1 {
		if head := from.byClass[bits.TrailingZeros16(used)].First(); head != nil && q.admitsClassOf(head.Value.request, c.unreserved) {
			heads[n] = head
			n++
		}
	}
	for q.outpaced = false; n > 0 && !q.outpaced; {
		oldest := 0
		for i := 1; i < n; i++ {
			if heads[i].Value.queuedAt < heads[oldest].Value.queuedAt {
				oldest = i
			}
		}
		e := heads[oldest].Value
		heads[oldest] = e.Next()
		if heads[oldest] == nil {
			n--
			heads[oldest] = heads[n]
		}
		if q.takeData(from, e, c, notifying) {
			return true
		}
	}
	return false
}

func (q *sendQueue) admitsClassOf(r *Request, unreserved bool) bool {
	l := q.lane
	switch {
	case r.writes() && l.peer.fence.abandoned.Load() > 0:
		return false
	case l.rma.takes(r):
		return !l.rma.full
	case unreserved:
		return !r.waitsOnObjects() && (!r.plan.StagedHere || q.mayStageUnreserved(r))
	default:
		return !r.plan.HasStores() || q.hasStagingFor(r)
	}
}

// mayStageUnreserved is for a transfer with a local store. A write needs its buffer only until it is sent, but a read
// must have one whenever its reply comes.
func (q *sendQueue) mayStageUnreserved(r *Request) bool {
	if r.kind == kindWrite {
		return q.lane.out.unreservedLoads < storeDepth
	}
	return q.lane.peer.agent.budget.Load() >= bufferCost
}

func (q *sendQueue) hasStagingFor(r *Request) bool {
	return q.stagedChunks < stagedSlots && (!r.plan.ObjectsThere || q.objectChunks < objectSlots)
}

func (q *sendQueue) takeData(from *transferQueue, e *queueEntry, c *chunk, notifying bool) bool {
	l, r := q.lane, e.request
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failIfCancelled()
	if r.err != nil || r.issued == r.size { // other lanes may have taken the rest
		e.Leave()
		r.queued--
		if r.err != nil {
			q.failed = append(q.failed, r)
		}
		return false
	}
	staged := r.plan.HasStores() && !l.rma.takes(r)
	shallow := r.inFlight < stagedDepth || (r.plan.StagedByGPU && r.inFlight < gpuStagedDepth)
	mayStage := c.unreserved || ((r.plan.ObjectsThere || shallow) && q.hasStagingFor(r))
	if r.unacknowledged() || q.hasItsPart(e) || ((staged || r.staging > 0) && !mayStage) {
		return false
	}
	if l.rail != nil && r.bulk && !r.waitsOnObjects() {
		var admitted bool
		admitted, q.outpaced = l.link.balance.admits(l, r.size-r.issued, r.inFlight == 0, clock.Now())
		if !admitted {
			return false
		}
	}
	borrows := c.unreserved && r.kind == kindRead && r.plan.StagedHere
	if borrows && !l.link.borrow(bufferCost) {
		return false
	}

	q.cut(r, c, staged, notifying)
	e.claimed += int64(c.size)
	if r.issued == r.size {
		e.Leave()
		r.queued--
		if r.serial != 0 && !l.takesSmall {
			l.link.first.wake()
		}
	} else if !r.keepsPlace {
		e.Leave()
		from.push(e)
	}
	q.occupy(r, c).borrowed = borrows
	return true
}

// hasItsPart reports whether a busy lane should leave the rest of a transfer to its other NICs. Posting is so quick that
// the first lane to wake would take all of a short one. A long one is spread by MaxInFlight, in proportion to the NICs' speeds.
func (q *sendQueue) hasItsPart(e *queueEntry) bool {
	r, lanes := e.request, int64(len(e.request.routed))
	return lanes > 1 && q.bulkBytes > 0 && r.size <= lanes*int64(q.lane.link.MaxInFlight) && e.claimed*lanes >= r.size
}

// cut takes a transfer's next chunk. The caller holds its lock, and the peer's too if notifying is set.
func (q *sendQueue) cut(r *Request, c *chunk, staged, notifying bool) {
	l := q.lane
	off, limit := r.issued, q.chunkSize(r)
	if len(r.gaps) > 0 {
		off, limit = r.gaps[0].off, min(limit, r.gaps[0].size)
	}
	c.bulk, c.staged, c.object, c.serial, c.off = r.bulk, staged, r.plan.ObjectsThere, r.serial, off
	switch r.kind {
	case kindWrite:
		c.op, c.size = wire.OpWrite, int(r.plan.Dst.Fit(off, limit, wire.MaxExtents))
		c.startsNotification = notifying && r.notifyPending && int64(c.size) == r.size &&
			(!l.rma.takes(r) || r.size <= maxPiggybackWrite) && l.peer.piggyback(r)
	case kindRead:
		c.op, c.size = wire.OpRead, int(r.plan.Src.Fit(off, limit, wire.MaxExtents))
	default:
		c.op, c.size = r.query.op, int(r.size)
	}
	if len(r.gaps) > 0 {
		g := &r.gaps[0]
		g.off, g.size = g.off+int64(c.size), g.size-int64(c.size)
		if g.size == 0 {
			r.gaps = r.gaps[1:]
		}
	}
	r.issued += int64(c.size)
}

// claimDirect is claim for a small transfer between memories that is its peer's only one, and is in no queue. The caller
// is the poller, and holds the peer's lock and the request's. It takes this one out of order, so it does not wait for it.
func (q *sendQueue) claimDirect(r *Request, c *chunk) bool {
	if !q.mu.TryLock() {
		return false
	}
	ok := q.freeSlots != 0 && q.admitsClassOf(r, false)
	if ok {
		q.cut(r, c, false, true)
		q.occupy(r, c)
	}
	q.mu.Unlock()
	return ok
}

// chunkSize lets a NIC have large chunks, since it overlaps the two sides by itself.
func (q *sendQueue) chunkSize(r *Request) int64 {
	k := q.lane.link
	if q.lane.rma.takes(r) {
		return int64(k.Chunk)
	}
	return k.chunkFor(r.size)
}

// chooseNotification looks only at each channel's oldest, which keeps them in the order of their calls.
func (q *sendQueue) chooseNotification(c *chunk) bool {
	for i := range q.lane.peer.notifications {
		if e := q.lane.peer.notifications[i].First(); e != nil && q.takeNotification(e.Value, c) {
			return true
		}
	}
	return false
}

func (q *sendQueue) takeNotification(r *Request, c *chunk) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failIfCancelled()
	early := r.serial != 0 && r.completed < r.size
	if r.err != nil || !r.notifyPending || (early && c.unreserved) || (r.notifySent == 0 && !q.lane.peer.startNotification(r)) {
		if r.err != nil {
			q.failed = append(q.failed, r)
		}
		return false
	}
	c.startsNotification = r.notifySent == 0
	c.op, c.off, c.size = wire.OpNotify, int64(r.notifySent), min(len(r.notification)-r.notifySent, q.lane.link.Chunk)
	r.notifySent += c.size
	r.notifyPending = r.notifySent < len(r.notification)
	if early {
		c.serial = r.serial // and it stays first in its queue
	} else if !r.notifyPending {
		r.notifyEntry.Leave()
	}
	c.orphaned = r.kind == kindRead && len(r.notification) <= wire.MaxPiggyback
	s := q.occupy(r, c)
	if c.orphaned {
		q.orphanSlot(r, s)
	}
	return true
}
