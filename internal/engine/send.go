package engine

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the second phase of a transfer, on the peer's side of the locks: how it joins the lanes' queues, leaves
// them if it fails, and moves from a broken link to the next.

// MaxBreaks is how many links in a row may break under a transfer that gets no further. Its own chunks may be what the
// path cannot carry.
const MaxBreaks = 8

// A send is where a transfer stands on the lanes.
type send struct {
	// These are guarded by the request's lock. Those from link on change only under the peer's too.
	issued    int64 // bytes that lanes have claimed
	gaps      []gap // they do not count as issued, and go before the rest
	queued    int32 // entries that are in lanes' queues
	inFlight  int32 // chunks that have a slot
	staging   int32 // those of them that pass through a staging buffer
	refs      int32 // uses of the request's memory that are under way
	breaks    int32 // links that have broken since a chunk last completed
	confirmed bool  // its early notification has been delivered, so the replies to its chunks can say nothing more

	link           *link   // or nil
	routed         []*lane // of that link, if it offers a choice of NICs
	notification   []byte
	notifySent     int
	sequenceNumber uint64 // the notification's place among those that have started on its channel, from 1, or else zero
	serial         uint32 // of its chunks, if its notification is early, or else zero
	channel        uint8
	bulk           bool // larger than SmallChunk, or slowed by a store
	detached       bool // it has failed or been confirmed, and no queue or slot points at it
	notifies       bool
	notifyPending  bool // some of the notification has yet to be issued
	notifyRefused  bool // on a link that has broken since
	adopted        bool // it is an orphan
	keepsPlace     bool // in the queues, until all of it is issued

	// These are guarded by the peer's lock.
	activeEntry, notifyEntry queue.Entry[*Request]
	joined                   []*lane // whose queues it may be in, each by the entry of the same index
	entries                  []queueEntry
	oneEntry                 [1]queueEntry
	drainedAt                uint64 // how often the write fence must have lifted for the latest failure to be over
}

// A gap is a chunk that was in flight on a link that broke, or that the peer had no room for.
type gap struct{ off, size int64 }

var errNoRoom = errors.New("the owner has no memory for a chunk in an unreserved slot")

// giveBack is called under the request's lock.
func (r *Request) giveBack(c chunkRange) {
	r.gaps, r.issued = append(r.gaps, gap{c.off, int64(c.size)}), r.issued-int64(c.size)
}

// A writeFence keeps a failed write from arriving over a later one. While any that a failed transfer has abandoned is
// unanswered, no write goes out. It covers the whole peer, since two shares may have the same bytes.
type writeFence struct {
	abandoned atomic.Int32 // changes under the peer's lock, which guards the rest
	lifts     uint64       // how often that has fallen to zero
	oldLink   bool         // writes that were sent on an earlier link may yet arrive
}

func (p *Peer) newRequest(k kind) *Request {
	return &Request{agent: p.agent, peer: p, kind: k, plan: plan.Plan{Dst: list.Empty, Src: list.Empty}}
}

func (r *Request) writes() bool {
	return r.kind == kindWrite || (r.kind == kindQuery && r.query.op == wire.OpDelegate)
}

// waitsOnObjects reports whether the peer may wait on a network for the request's chunks. Those take only reserved slots,
// and their time is not the link's.
func (r *Request) waitsOnObjects() bool {
	return r.plan.ObjectsThere || (r.kind == kindQuery && r.query.op == wire.OpDelegate)
}

// liftFence follows the reply to an abandoned write. Unlike the peer's other methods here, it takes the lock itself.
func (p *Peer) liftFence(k *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fence.abandoned.Add(-1) == 0 {
		p.fence.lifts++
		k.wakeAll()
	}
}

// isBulk decides which lanes the request's next transfer takes.
func (p *Peer) isBulk(r *Request) bool {
	if r.size <= int64(p.attrs.SmallChunk) {
		return r.size > 0 && r.plan.HasStores() && !r.plan.UsesRMA(p.attrs.RMA)
	}
	return p.link == nil || !p.link.mayUseFirstLane(r)
}

// enqueue starts a send, and reserves its notification's place. The caller holds the request's lock too.
func (p *Peer) enqueue(r *Request, bulk bool, channel uint8, notification []byte) {
	r.path, r.link, r.bulk, r.detached, r.confirmed = p.attrs.Path, p.link, bulk, false, false
	if why := r.plan.Fallback(p.attrs.RMA); why != r.fallback.Load() {
		r.fallback.Store(why)
	}
	p.active.Push(&r.activeEntry, r)
	p.activeCount++
	r.notification, r.notifies = append(r.notification[:0], notification...), notification != nil
	r.breaks, r.gaps, r.sequenceNumber, r.staging, r.notifyRefused = 0, nil, 0, 0, false
	r.notifyPending, r.serial = r.notifies, 0
	if r.notifyPending {
		r.notifySent, r.channel, r.serial = 0, channel, p.serialFor(r, channel)
		p.notifications[channel].Push(&r.notifyEntry, r)
		p.markNotifying()
	}
}

// unlockAndJoin releases the request's lock, and offers its bytes to the lanes if they have any to send. It is in none
// of their queues. The caller holds the peer's lock, if there is a peer.
func (r *Request) unlockAndJoin() {
	if r.link == nil || r.working || r.err != nil || r.issued == r.size {
		due := r.isDue()
		r.mu.Unlock()
		if due {
			r.concludeLocked()
		}
		return
	}
	bulk := r.bulk
	r.routed = r.link.route(r)
	r.joined = r.lanes()
	r.queued = int32(len(r.joined))
	r.mu.Unlock()
	switch n := len(r.joined); {
	case n <= len(r.entries):
	case n == 1:
		r.entries = r.oneEntry[:]
	default:
		r.entries = make([]queueEntry, n)
	}
	if bulk {
		r.link.growFor(r.size)
	}
	for i, l := range r.joined {
		l.queue.join(r, &r.entries[i], bulk)
	}
}

// maySendDirect reports whether a transfer that has just begun has nothing to queue behind.
func (r *Request) maySendDirect() bool {
	return r.peer.activeCount == 1 && !r.working && r.size > 0 && r.size <= int64(r.link.SmallChunk) && !r.plan.HasStores() &&
		r.link.mayTakeFirstLane(r)
}

// sendDirect sends such a transfer's first chunk without queueing it, and gives up the lane and both locks.
func (l *lane) sendDirect(r *Request) {
	var c chunk
	out := &l.out
	claimed := !l.ended && !l.link.dead.Load() && out.hasRoom(int(r.size)) && l.queue.claimDirect(r, &c)
	out.mayClaim = out.mayClaim || r.issued < r.size
	out.backlog = r.issued < r.size || (r.notifyPending && r.kind != kindRead) // a read's goes when its reply is seen
	r.unlockAndJoin()
	r.unlockPeer()
	if claimed {
		out.sendChunk(&c)
		l.transport.Flush()
	}
	l.leave()
}

// rejoin offers a transfer to its lanes again, once it has a new gap. The caller holds a reference to it, and no lock.
func (p *Peer) rejoin(r *Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r.leaveQueues()
	r.mu.Lock()
	r.unlockAndJoin()
	for _, l := range r.joined {
		l.wake()
	}
}

func (r *Request) leaveQueues() {
	for i, l := range r.joined {
		l.queue.leave(r, &r.entries[i])
	}
	r.joined = nil
}

// detach removes every pointer that the lanes have to a failed or confirmed transfer. Replies to it are then discarded.
func (p *Peer) detach(r *Request) {
	r.leaveQueues()
	p.makeWay(r)
	if p.link == nil {
		return
	}
	for _, l := range p.link.lanes() {
		l.queue.abandon(r)
	}
}

// makeWay takes a transfer out of its channel's queue, so that the next notification may go.
func (p *Peer) makeWay(r *Request) {
	if !r.notifyEntry.Queued() {
		return
	}
	r.notifyEntry.Leave()
	if p.stillNotifying() && p.link != nil {
		p.link.first.wake()
	}
}

// dequeue ends a send. The caller holds the request's lock too.
func (p *Peer) dequeue(r *Request) {
	r.activeEntry.Leave()
	p.activeCount--
	r.link, r.routed, r.joined = nil, nil, nil
	p.makeWay(r)
	if r.adopted {
		p.orphanEnded()
	}
	if r.hasSleeper {
		r.hasSleeper = false
		p.sleepers.Add(-1)
	}
	if r.err == nil {
		return
	}
	if r.kind == kindWrite && (p.fence.abandoned.Load() > 0 || p.fence.oldLink) {
		r.drainedAt = p.fence.lifts + 1
	}
	p.reportFailure(r, r.notification, r.notifies)
}

// changeTransfers calls change for each that is under way, under its lock, and then concludes it.
func (p *Peer) changeTransfers(change func(*Request)) {
	for e := p.active.First(); e != nil; {
		r := e.Value
		e = e.Next()
		r.mu.Lock()
		change(r)
		r.mu.Unlock()
		r.concludeLocked()
	}
}

// interrupt fails the transfers that may not outlive the link, which has just broken.
func (p *Peer) interrupt(cause error) {
	p.changeTransfers(func(r *Request) {
		if r.inFlight == 0 {
			return
		}
		r.breaks++
		if r.breaks == MaxBreaks {
			r.abort(cause)
		}
	})
}

// forgetLink takes the transfers off a link that has stopped. Their chunks that were in flight will be sent again.
//
// It lifts the fence too: the peer takes a new link only after it has stopped its end of the old one.
func (p *Peer) forgetLink() {
	for _, l := range p.link.lanes() {
		for _, o := range l.queue.rewind() {
			p.adopt(o)
		}
	}
	for e := p.active.First(); e != nil; e = e.Next() {
		e.Value.leaveQueues()
	}
	p.link, p.fence.oldLink = nil, true
	p.fence.abandoned.Store(0)
	p.rewindNotifications()
	p.changeTransfers(func(r *Request) {
		r.link, r.routed, r.inFlight, r.staging, r.serial = nil, nil, 0, 0, 0
		slices.SortFunc(r.gaps, func(g, h gap) int { return cmp.Compare(g.off, h.off) })
	})
}

// resumeTransfers puts those that are under way on a new link.
func (p *Peer) resumeTransfers() {
	for e := p.active.First(); e != nil; {
		r := e.Value
		e = e.Next()
		r.mu.Lock()
		r.link, r.path = p.link, p.attrs.Path
		r.unlockAndJoin()
	}
}

// forgetOldWrites follows a frame on a new link, or the session's end.
func (p *Peer) forgetOldWrites() {
	if p.fence.oldLink && p.fence.abandoned.Load() == 0 {
		p.fence.lifts++
	}
	p.fence.oldLink = false
}
