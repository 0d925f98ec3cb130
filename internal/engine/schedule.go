package engine

import (
	"math/bits"

	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file decides which chunk a lane sends next, under the peer's lock.

const (
	// bulkSlots leaves some of a lane's tags for small requests.
	bulkSlots = wire.Slots * 3 / 4
	// Chunks that involve a store are bounded by number, for each run and for each lane, which bounds
	// the staging buffers too. They do not count against the window, so a slow store cannot fill it.
	stagedDepth = 4
	stagedSlots = bulkSlots / 2
	// Each chunk of a peer's object waits on a network, so one run may have many. They leave some tags to
	// other stores.
	objectSlots = stagedSlots * 2 / 3
)

// A schedule is where a request's run stands with its peer.
type schedule struct {
	bulk      bool // larger than MinChunk, or slowed by a store
	dataEntry queue.Entry[*Request]
	queuedAt  uint64 // its place in a dataQueue
	inFlight  int
	staging   int // those of them that pass through a staging buffer
	breaks    int // how many links have broken under it since a chunk last landed
	// gaps are the chunks that were in flight then, in order. They do not count as issued, and go before the rest.
	gaps []gap
	// drainedAt is the peer's unfenced count from which no write of the latest failed run can land.
	drainedAt uint64
	issued    int64
	refs      int // chunks that are using its memory

	notification  []byte
	notifies      bool
	notifyPending bool // some of the note has yet to be issued
	notifySent    int
	channel       uint8
	notifyEntry   queue.Entry[*Request]
	// ordinal is the note's place among those that have started on its channel, from 1, or else zero.
	ordinal       uint64
	notifyRefused bool // on a link that has broken since
}

// A chunk is a claim to send one frame. It comes with a hold on the request.
type chunk struct {
	request *Request
	id      uint8
	// startsNotification says that the frame starts the request's note, and has used credit for it.
	startsNotification bool
	again              bool // a card has dropped it
	chunkRange
}

func (p *Peer) newRequest(k kind) *Request {
	return &Request{agent: p.agent, peer: p, mu: &p.mu, kind: k, plan: plan.Plan{Dst: list.Empty, Src: list.Empty}}
}

// enqueue returns the link that must be told of the new run, or nil.
func (p *Peer) enqueue(r *Request, channel uint8, notification []byte) *link {
	r.path = p.attrs.Path
	if why := r.plan.Fallback(p.attrs.RMA); why != r.fallback.Load() {
		r.fallback.Store(why)
	}
	r.bulk = r.size > int64(p.attrs.MinChunk) || (r.size > 0 && r.plan.HasStores() && !r.plan.UsesRMA(p.attrs.RMA))
	if r.bulk && p.link != nil && p.link.passesForSmall(r) {
		r.bulk = false
	}
	if r.working {
		p.piped.Push(&r.dataEntry, r)
	} else if r.size > 0 {
		p.queueFor(r.bulk).push(r)
	}
	r.notification, r.notifies = append(r.notification[:0], notification...), notification != nil
	r.breaks, r.gaps, r.ordinal, r.staging, r.notifyRefused = 0, nil, 0, 0, false
	r.notifyPending = r.notifies
	if r.notifyPending {
		r.notifySent, r.channel = 0, channel
		p.notifications[channel].Push(&r.notifyEntry, r)
	}
	return p.link
}

func (p *Peer) queueFor(bulk bool) *dataQueue {
	if bulk {
		return &p.bulk
	}
	return &p.small
}

// claim fills in the next chunk for a lane, if there is one. It reports whether any run is still
// waiting its turn after that.
func (q *sendQueue) claim(c *chunk) (backlog bool) {
	l, p := q.lane, q.lane.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.link.dead || !p.hasBacklog() {
		return false
	}
	if l.queue.freeSlots != 0 && p.choose(l, c) {
		if l.takesSmall && l.link.hasExtraLanes && c.request.size <= int64(l.link.MinChunk) {
			l.link.noticeSmall()
		}
		l.queue.bulkWentLast = c.bulk
		c.id = uint8(bits.TrailingZeros64(l.queue.freeSlots))
		l.queue.freeSlots &^= 1 << c.id
		l.queue.slots[c.id] = slot{request: c.request, loading: c.staged && c.op == wire.OpWrite && c.request.plan.StagedHere, chunkRange: c.chunkRange}
		l.account(&c.chunkRange, 1)
		c.request.inFlight++
		if c.staged {
			c.request.staging++
		}
		c.request.refs++
	}
	return p.hasBacklog()
}

func (p *Peer) hasBacklog() bool {
	for i := range p.notifications {
		if p.notifications[i].First() != nil {
			return true
		}
	}
	return !p.small.isEmpty() || !p.bulk.isEmpty()
}

func (p *Peer) choose(l *lane, c *chunk) bool {
	roomForBulk := !p.bulk.isEmpty() && l.takesBulk && l.queue.bulkBytes < l.link.MaxInFlight && !l.throttled()
	// Small requests go first, but a stream of them must not starve a large one, even of tags. Nor
	// may a large one starve them, on a lane whose window is one chunk.
	if roomForBulk && l.queue.bulkBytes == 0 && !l.queue.bulkWentLast && p.chooseData(l, &p.bulk, c) {
		return true
	}
	if l.takesSmall {
		for i := range p.notifications {
			if q := &p.notifications[i]; q.First() != nil && p.chooseNotification(l, q, c) {
				return true
			}
		}
		if p.chooseData(l, &p.small, c) {
			return true
		}
	}
	return roomForBulk && (l.queue.bulkBytes == 0 || bits.OnesCount64(l.queue.freeSlots) > wire.Slots-bulkSlots) && p.chooseData(l, &p.bulk, c)
}

// chooseData takes a chunk from each run in turn.
func (p *Peer) chooseData(l *lane, q *dataQueue, c *chunk) bool {
	r := q.oldestFor(l)
	if r == nil {
		return false
	}
	off, limit := r.issued, l.chunkFor(r)
	if len(r.gaps) > 0 {
		off, limit = r.gaps[0].off, min(limit, r.gaps[0].size)
	}
	c.request, c.bulk, c.staged, c.object, c.off = r, r.bulk, r.plan.HasStores() && !l.rma.takes(r), r.plan.ObjectsThere, off
	switch r.kind {
	case kindWrite:
		c.op, c.size = wire.OpWrite, int(r.plan.Dst.Fit(off, limit, wire.MaxExtents))
		c.startsNotification = r.notifyPending && int64(c.size) == r.size &&
			(!l.rma.takes(r) || r.size <= maxPiggybackWrite) && p.piggyback(r)
	case kindRead:
		c.op, c.size = wire.OpRead, int(r.plan.Src.Fit(off, limit, wire.MaxExtents))
	default:
		c.op, c.size = r.query.op, int(r.size)
	}
	r.dataEntry.Leave()
	if len(r.gaps) > 0 {
		r.fillGap(int64(c.size))
	}
	r.issued += int64(c.size)
	if r.issued < r.size {
		q.push(r)
	}
	return true
}

// chunkFor lets a card have large chunks, since it overlaps the two sides by itself.
func (l *lane) chunkFor(r *Request) int64 {
	if l.rma.takes(r) {
		return int64(l.link.Chunk)
	}
	// A store's calls are costly, and so is the round trip for a note that could have ridden with its write.
	if (r.plan.HasStores() && l.link.isShort(r.size)) || (r.notifyPending && r.kind == kindWrite && r.size <= int64(l.link.MinChunk)) {
		return int64(l.link.MinChunk)
	}
	return l.link.chunkFor(r.size)
}

func (r *Request) writes() bool {
	return r.kind == kindWrite || (r.kind == kindQuery && r.query.op == wire.OpDelegate)
}

func (l *lane) mayStage(r *Request) bool {
	return (r.plan.ObjectsThere || r.inFlight < stagedDepth) && l.hasStagingFor(r)
}

// hasStagingFor is the same for all runs of a class.
func (l *lane) hasStagingFor(r *Request) bool {
	return l.queue.stagedChunks < stagedSlots && (!r.plan.ObjectsThere || l.queue.objectChunks < objectSlots)
}

// piggyback saves a round trip, by sending a short note with the only chunk of a write. The owner
// delivers it once that chunk has landed.
func (p *Peer) piggyback(r *Request) bool {
	if r.bulk || r.plan.HasStores() || len(r.notification) > wire.MaxPiggyback || p.notifications[r.channel].First() != &r.notifyEntry || !p.charge(r) {
		return false
	}
	r.notifyPending = false
	r.notifyEntry.Leave()
	return true
}

// chooseNotification looks only at the channel's oldest note, which keeps notes in the order of their calls.
// It goes out once every byte of its copy is known to be in place.
func (p *Peer) chooseNotification(l *lane, q *requestQueue, c *chunk) bool {
	for q.First() != nil {
		r := q.First().Value
		if r.failIfCancelled() {
			continue
		}
		if r.notifySent == 0 && (r.completed < r.size || r.working) {
			break
		}
		if r.notifySent == 0 && !p.charge(r) {
			err := p.stall(r)
			if err == nil {
				break
			}
			r.fail(err)
			continue
		}
		c.request, c.startsNotification = r, r.notifySent == 0
		c.op, c.off, c.size = wire.OpNotify, int64(r.notifySent), min(len(r.notification)-r.notifySent, l.link.Chunk)
		r.notifySent += c.size
		if r.notifySent == len(r.notification) {
			r.notifyPending = false
			r.notifyEntry.Leave()
		}
		return true
	}
	return false
}
