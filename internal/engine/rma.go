package engine

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/reg"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// A chunk of more than fewPieces, whose mean size is under minPiece, is packed into a frame.
	fewPieces, minPiece = 4, 512
	// maxPiggybackWrite is the size up to which saving the notification a round trip is worth a copy at each end.
	maxPiggybackWrite = 8 << 10
	// A NIC may keep memory that someone waits for between one and two stuckPeriods.
	stuckPeriod = 50 * time.Millisecond
	// postedPerCopied is about how many bytes can be posted in the time that it takes to copy one.
	postedPerCopied = 8
	// zeroCopySlots are set aside for a handler's sends.
	zeroCopySlots uint64 = (1<<(wire.ReservedSlots/2) - 1) << (wire.ReservedSlots / 2)
)

// Why a chunk went as a frame, beside the planner's reasons.
var (
	errPacked          = fmt.Errorf("pieces of under %d bytes are packed", minPiece)
	errPiggyback       = fmt.Errorf("a write of up to %d bytes shares a frame with its notification", maxPiggybackWrite)
	errQueueReset      = errors.New("the NIC's queue was being reset")
	errKeysUnvalidated = errors.New("a frame had yet to show that the share's keys are valid")
	errOtherRails      = errors.New("no NIC that has the share's keys can be reached")
	errNoRMAQueue      = errors.New("one of the NICs can register memory only for a single queue")
)

var errStuckNIC = errors.New("it kept memory that had to be given back")

// An rmaQueue is what a lane has posted to its NIC. It is the poller's, but for the timer.
//
// A posted chunk keeps its reference and its guards until the NIC releases the memory. If the NIC drops it, it is sent
// again as a frame, and the owner's reply says what is true: that its share has ended, or that it was merely in the way.
type rmaQueue struct {
	lane  *lane
	queue transport.RMAQueue // or nil
	ops   *[wire.ReservedSlots]postedOp
	full  bool

	// Sets of slots.
	posted     uint64 // the NIC has their memory
	stuck      uint64 // and at the last check someone was waiting for it
	resend     uint64 // must be sent again as frames
	validating uint64 // frames whose replies will revalidate keys
	zeroCopy   uint64 // a handler's sends, until they have completed or drained

	remote []list.Extent

	stuckTimer      *time.Timer
	stuckTimerArmed bool
	stuckCheckDue   atomic.Bool
}

type postedOp struct {
	request *Request
	guards  guard.Set
	flushes []*region.Registration // that are due once it has completed
	epoch   uint64                 // of a frame that revalidates keys
	send    ZeroCopySend
}

func (q *rmaQueue) open(queue transport.RMAQueue) {
	q.queue, q.ops = queue, new([wire.ReservedSlots]postedOp)
	q.stuckTimer = time.AfterFunc(time.Hour, func() {
		q.stuckCheckDue.Store(true)
		q.lane.progress()
	})
	q.stuckTimer.Stop()
}

// close follows that of the transport's lane, which has made the NIC release everything.
func (q *rmaQueue) close() {
	if q.queue != nil {
		q.stuckTimer.Stop()
		q.release(q.posted)
	}
}

// takes reports whether the request's chunks are offered to the NIC.
func (q *rmaQueue) takes(r *Request) bool { return q.queue != nil && r.plan.NoRMA == nil }

// try passes a chunk, and its reference, to the NIC. If it returns false the chunk is left for a frame.
func (q *rmaQueue) try(c *chunk) bool {
	why := q.post(c)
	if why != nil {
		c.request.fallback.CompareAndSwap(nil, why)
		if !c.staged && c.request.plan.HasStores() {
			q.lane.queue.restage(c)
		}
	}
	return why == nil
}

func (q *rmaQueue) post(c *chunk) (whyNot *error) {
	l, r := q.lane, c.request
	switch {
	case q.queue == nil:
		return &errNoRMAQueue
	case c.again:
		return &errQueueReset
	case r.plan.NoRMA != nil:
		return &r.plan.NoRMA
	case c.startsNotification:
		return &errPiggyback
	}
	local, remote := r.plan.Sides()
	rail, op, source := q.queue.Rail(), &q.ops[c.id], &l.out.source
	q.remote = remote.AppendExtents(q.remote[:0], c.off, int64(c.size))
	if why := q.checkKeys(c.id); why != nil {
		return why
	}
	if keyed := r.plan.KeyedSrc; keyed != nil {
		q.remote = keyed.AppendExtents(q.remote[:0], c.off, int64(c.size))
	}
	if !r.plan.Keyed.Has(rail.There) && !allKeyedOn(q.remote, rail) {
		return &errOtherRails
	}
	if c.op == wire.OpRead && rail.UnsafeReads != nil {
		return &rail.UnsafeReads
	}
	if isFine(len(q.remote), c.size) {
		return &errPacked
	}
	source.Cover(local, c.off, int64(c.size))
	if isFine(len(source.Extents), c.size) {
		return &errPacked
	}
	if r.plan.StagedHere && !guardRegistrations(source) {
		return &region.ErrRemapped
	}
	batch := q.queue.Begin()
	if batch == nil {
		return &errQueueReset
	}
	batch.Write = c.op == wire.OpWrite
	if err := reg.Fill(batch, q.queue, source.Extents, q.remote); err != nil {
		return new(err)
	}
	if !source.Guards.Acquire() {
		return &errRegionClosed
	}
	op.request, op.guards, source.Guards = r, source.Guards, op.guards
	op.flushes = nil
	if !batch.Write && r.plan.StagedHere {
		op.flushes = flushesFor(source.Extents)
	}
	q.full = q.queue.Post(uint8(c.id))
	q.countPosted(c.id, c.size)
	return nil
}

func allKeyedOn(remote []list.Extent, rail *nic.Rail) bool {
	return !slices.ContainsFunc(remote, func(e list.Extent) bool { return !e.Region.ShareKeys.Rails.Has(rail.There) })
}

// checkKeys returns why the keys to the remote extents' shares cannot be trusted, or nil.
func (q *rmaQueue) checkKeys(id uint16) *error {
	var share *region.Region
	epoch := q.lane.peer.epoch.Load()
	for _, e := range q.remote {
		if e.Region == share {
			continue
		}
		share = e.Region
		switch {
		case share.Guard.Closing():
			return &errRegionClosed // which the frame finds too
		case share.KeysValidated.Load() < epoch:
			q.validating, q.ops[id].epoch = q.validating|1<<id, epoch
			if share.KeysValidated.Load() == 0 {
				return &errKeysUnvalidated
			}
			return &errQueueReset
		}
	}
	return nil
}

// revalidateKeys marks remote keys as usable again. NICs reuse keys, so after any queue reset those of a share that has
// ended may be another's. A frame that succeeds shows that the share has been open since.
func (q *rmaQueue) revalidateKeys(reply wire.Header) {
	id := reply.Slot
	q.validating &^= 1 << id
	if wire.Status(reply.Arg) != wire.StatusOK || reply.Flags&wire.FlagUnkeyed != 0 {
		return
	}
	if r := q.lane.queue.ref(id); r != nil {
		_, remote := r.plan.Sides()
		sent := &q.lane.queue.slot(id).chunkRange
		q.remote = remote.AppendExtents(q.remote[:0], sent.off, int64(sent.size))
		for _, e := range q.remote {
			e.Region.KeysValidated.Store(q.ops[id].epoch)
		}
		r.unref(nil)
	}
}

// sendZeroCopy is [Endpoint.SendZeroCopy]. The transport sees to it that a frame which the NIC drops still arrives.
func (q *rmaQueue) sendZeroCopy(head []byte, body [][]byte, size int, locals []uint32, send ZeroCopySend) bool {
	free := zeroCopySlots &^ q.zeroCopy
	if free == 0 || q.full || size < transport.MinZeroCopyBody || q.queue.Begin() == nil {
		return false
	}
	id, f := uint16(bits.TrailingZeros64(free)), &q.lane.out.frame
	q.ops[id].send = send
	q.zeroCopy |= 1 << id
	f.Head, f.Body, f.Size = head, body, size
	q.full = q.queue.Send(uint8(id), f, locals)
	f.Body = nil
	q.countPosted(id, size)
	return true
}

func (q *rmaQueue) countPosted(id uint16, size int) {
	q.posted |= 1 << id
	q.lane.moved += frameCost + size/postedPerCopied
	q.armStuckTimer()
}

func isFine(pieces, size int) bool { return pieces > fewPieces && size < pieces*minPiece }

func slotsIn(set uint64) iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		for set != 0 && yield(uint16(bits.TrailingZeros64(set))) {
			set &= set - 1
		}
	}
}

// poll reports whether the NIC had any completions.
func (q *rmaQueue) poll() bool {
	if q.stuckCheckDue.Load() {
		q.checkStuck()
	}
	if q.queue.Rail().Manual && !q.lane.mayApply() { // polling would apply the writes that are queued
		return false
	}
	l, c := q.lane, q.queue.Poll()
	if c.ResetCause != nil {
		l.peer.distrustKeys()
		l.peer.agent.config.Logger.Info("resetting a queue", "peer", l.peer.Name(), "device", q.queue.Rail().Name, "cause", c.ResetCause)
	}
	for id := range slotsIn(c.Completed &^ q.zeroCopy) {
		if q.ops[id].flushes != nil {
			q.flushLater(id)
		} else {
			l.completeSlot(id, nil)
		}
	}
	q.release((c.Completed | c.Dropped) & q.posted)
	q.resend |= c.Drained &^ q.zeroCopy
	q.zeroCopy &^= c.Completed | c.Drained
	if q.full && !c.Full {
		l.out.mayClaim = true
	}
	q.full = c.Full
	return c.Completed|c.Dropped|c.Drained != 0
}

// release gives back the memory of slots that the NIC has finished with.
func (q *rmaQueue) release(slots uint64) {
	for id := range slotsIn(slots) {
		op := &q.ops[id]
		if q.zeroCopy&(1<<id) != 0 {
			op.send.Complete()
		} else {
			op.guards.Release()
			q.lane.unref(op.request, nil)
		}
		op.request, op.send = nil, nil
	}
	q.posted &^= slots
	q.stuck &^= slots
}

// flushesFor returns a registration for each GPU that must be flushed once a NIC has filled the extents.
func flushesFor(extents []list.Extent) (flushes []*region.Registration) {
	var flushed uint64 // by ordinal. One beyond the word is flushed for each of its extents
	for _, e := range extents {
		if r := e.Region.Registration; r.Flush != nil && flushed&(1<<r.GPU.Ordinal) == 0 {
			flushes, flushed = append(flushes, r), flushed|1<<r.GPU.Ordinal
		}
	}
	return flushes
}

// flushLater passes a chunk that the NIC has read, with its reference and its guards, to a worker.
func (q *rmaQueue) flushLater(id uint16) {
	l, op := q.lane, q.ops[id]
	q.ops[id] = postedOp{}
	q.posted &^= 1 << id
	q.stuck &^= 1 << id
	l.link.workers.Go(func() {
		var err error
		for _, r := range op.flushes {
			err = cmp.Or(err, r.Flush())
		}
		op.guards.Release()
		l.queue.complete(id, err)
		op.request.unref(nil)
		l.wake()
	})
}

func (q *rmaQueue) armStuckTimer() {
	if !q.stuckTimerArmed {
		q.stuckTimerArmed = true
		q.stuckTimer.Reset(stuckPeriod)
	}
}

// checkStuck takes memory back from a NIC that is stuck, as some are with a frozen peer, if someone is waiting for it.
func (q *rmaQueue) checkStuck() {
	q.stuckCheckDue.Store(false)
	var awaited uint64
	for id := range slotsIn(q.posted) {
		if q.ops[id].isAwaited() {
			awaited |= 1 << id
		}
	}
	if awaited&q.stuck != 0 {
		q.queue.Reset(errStuckNIC)
	}
	q.stuck, q.stuckTimerArmed = awaited, false
	if q.posted != 0 {
		q.armStuckTimer()
	}
}

func (op *postedOp) isAwaited() bool {
	if op.send != nil {
		return op.send.Cancelled()
	}
	return (*transfer)(op.request).Err() != nil || slices.ContainsFunc(op.guards, (*guard.Guard).Closing)
}

// sendAgain sends a frame for a chunk that the NIC dropped, or frees its slot if its transfer has failed.
func (q *rmaQueue) sendAgain() {
	l, id := q.lane, uint16(bits.TrailingZeros64(q.resend))
	q.resend &^= 1 << id
	if r := l.queue.ref(id); r != nil {
		l.out.sendChunk(&chunk{request: r, id: id, again: true, chunkRange: l.queue.slot(id).chunkRange})
	} else {
		l.completeSlot(id, errRequestClosed)
	}
}
