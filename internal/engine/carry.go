package engine

import (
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
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file has a lane's card move chunks in place. Such a chunk keeps its hold and its guards until the card lets
// go. If the card drops it instead, it is sent again as a frame, and the owner's reply says what is true: that its
// share has ended, or that it was merely in the way.

const (
	// A chunk of more than fewPieces, whose mean size is under minPiece, is packed into a frame.
	fewPieces, minPiece = 4, 512
	// maxPiggybackWrite is the size up to which saving a round trip for the note is worth a copy at each end.
	maxPiggybackWrite = 8 << 10
	// stuckPeriod is how long a card may keep a chunk that nobody wants, at least and half of at most.
	stuckPeriod = 50 * time.Millisecond
)

// Why a chunk went as a frame, beside a lack of pins or keys.
var (
	errPacked          = fmt.Errorf("pieces of under %d bytes are packed", minPiece)
	errPiggyback       = fmt.Errorf("a write of up to %d bytes shares a frame with its notification", maxPiggybackWrite)
	errQueueReset      = errors.New("the card's queue was being replaced")
	errKeysUnvalidated = errors.New("a frame had yet to show that the share's keys hold")
	errOtherRails      = errors.New("the share's keys are not for the card in use")
	errNoRMAQueue      = errors.New("one of the cards can register memory only for a single queue")
	errNobodyWaits     = errors.New("it kept memory that had to be given back")
)

// rmaQueue is the driver's, but for the timer.
type rmaQueue struct {
	queue transport.RMAQueue // or nil
	ops   *[wire.Slots]postedOp
	// Sets of tags: those that the card has, those of them that the last audit found unwanted, those that must
	// be sent again as frames, and the frames whose replies will vouch for keys.
	posted, stuck, resend, validating uint64
	zeroCopy                          uint64 // the tags of loans, until they have landed or are fenced
	full                              bool
	remote                            []list.Extent

	stuckTimer      *time.Timer
	stuckTimerArmed bool
	stuckCheckDue   atomic.Bool
}

type postedOp struct {
	request *Request
	guards  guard.Set
	flushes []*region.Registration // that are due once it has landed
	epoch   uint64                 // of a frame that vouches
	send    ZeroCopySend
}

func (l *lane) attachRMA(queue transport.RMAQueue) {
	l.queue, l.ops = queue, new([wire.Slots]postedOp)
	l.stuckTimer = time.AfterFunc(time.Hour, func() {
		l.stuckCheckDue.Store(true)
		l.progress()
	})
	l.stuckTimer.Stop()
}

// tryRMA passes a chunk, and its hold, to the card. If it returns false the chunk is left for a frame.
func (l *lane) tryRMA(c *chunk) bool {
	why := l.post(c)
	if why != nil {
		c.request.fallback.CompareAndSwap(nil, why)
		if !c.staged && c.request.plan.HasStores() {
			l.peer.restage(l, c)
		}
	}
	return why == nil
}

func (l *lane) post(c *chunk) (whyNot *error) {
	r := c.request
	switch {
	case l.queue == nil:
		return &errNoRMAQueue
	case c.again:
		return &errQueueReset
	case r.plan.NoRMA != nil:
		return &r.plan.NoRMA
	case c.startsNotification:
		return &errPiggyback
	}
	local, remote := r.plan.Sides()
	rail, posted, epoch := l.queue.Rail(), &l.ops[c.id], l.peer.epoch.Load()
	l.remote = remote.AppendExtents(l.remote[:0], c.off, int64(c.size))
	var share *region.Region
	for _, e := range l.remote {
		if e.Region == share {
			continue
		}
		share = e.Region
		switch {
		case share.Guard.Closing():
			return &errRegionClosed // which the frame finds too
		case rail.There >= share.ShareKeys.Rails:
			return &errOtherRails
		case share.KeysValidated.Load() < epoch:
			l.validating, posted.epoch = l.validating|1<<c.id, epoch
			if share.KeysValidated.Load() == 0 {
				return &errKeysUnvalidated
			}
			return &errQueueReset
		}
	}
	if c.op == wire.OpRead && rail.UnsafeReads != nil {
		return &rail.UnsafeReads
	}
	if isFine(len(l.remote), c.size) {
		return &errPacked
	}
	l.source.Cover(local, c.off, int64(c.size))
	if isFine(len(l.source.Extents), c.size) {
		return &errPacked
	}
	batch := l.queue.Begin()
	if batch == nil {
		return &errQueueReset
	}
	batch.Write = c.op == wire.OpWrite
	batch.Flush = batch.Write && len(l.link.lanes) > 1 // what follows may leave by another card
	if err := reg.Fill(batch, l.queue, l.source.Extents, l.remote); err != nil {
		return new(err)
	}
	if !l.source.Guards.Acquire() {
		return &errRegionClosed
	}
	posted.request, posted.guards, l.source.Guards = r, l.source.Guards, posted.guards
	posted.flushes = nil
	if !batch.Write && r.plan.StagedHere {
		posted.flushes = appendFlushes(nil, l.source.Extents)
	}
	l.posted |= 1 << c.id
	l.full = l.queue.Post(c.id)
	l.moved += frameCost + c.size/postedPerCopied
	l.armStuckTimer()
	return nil
}

// postedPerCopied is about how many bytes can be posted in the time that it takes to copy one.
const postedPerCopied = 8

func isFine(pieces, size int) bool { return pieces > fewPieces && size < pieces*minPiece }

func slotsIn(set uint64) iter.Seq[uint8] {
	return func(yield func(uint8) bool) {
		for set != 0 && yield(uint8(bits.TrailingZeros64(set))) {
			set &= set - 1
		}
	}
}

// pollRMA reports whether the card had any news.
func (l *lane) pollRMA() bool {
	if l.stuckCheckDue.Load() {
		l.checkStuck()
	}
	h := l.queue.Poll()
	if h.ResetCause != nil {
		l.peer.epoch.Add(1)
		l.peer.agent.config.Logger.Info("replacing a queue", "peer", l.peer.Name(), "device", l.queue.Rail().Name, "cause", h.ResetCause)
	}
	for id := range slotsIn(h.Completed &^ l.zeroCopy) {
		if l.ops[id].flushes != nil {
			l.flushLater(id)
		} else {
			l.completeSlot(id, nil)
		}
	}
	l.releasePosted((h.Completed | h.Dropped) & l.posted)
	l.resend |= h.Drained &^ l.zeroCopy
	l.zeroCopy &^= h.Completed | h.Drained
	if l.full && !h.Full {
		l.mayClaim = true
	}
	l.full = h.Full
	return h.Completed|h.Dropped|h.Drained != 0
}

// releasePosted gives back the memory of chunks that the card has let go of.
func (l *lane) releasePosted(tags uint64) {
	l.completeSends(tags & l.zeroCopy)
	for id := range slotsIn(tags &^ l.zeroCopy) {
		posted := &l.ops[id]
		posted.guards.Release()
		l.woke = posted.request.unref(nil) || l.woke
		posted.request = nil
	}
	l.posted &^= tags
	l.stuck &^= tags
}

func (l *lane) armStuckTimer() {
	if !l.stuckTimerArmed {
		l.stuckTimerArmed = true
		l.stuckTimer.Reset(stuckPeriod)
	}
}

// checkStuck takes memory back from a card that is stuck, as some are with a frozen peer, if someone is waiting for it.
func (l *lane) checkStuck() {
	l.stuckCheckDue.Store(false)
	unwanted := l.cancelledSends()
	l.peer.mu.Lock()
	for id := range slotsIn(l.posted &^ l.zeroCopy) {
		posted := &l.ops[id]
		posted.request.failIfCancelled()
		if posted.request.err != nil || slices.ContainsFunc(posted.guards, (*guard.Guard).Closing) {
			unwanted |= 1 << id
		}
	}
	l.peer.mu.Unlock()
	if unwanted&l.stuck != 0 {
		l.queue.Reset(errNobodyWaits)
	}
	l.stuck, l.stuckTimerArmed = unwanted, false
	if l.posted != 0 {
		l.armStuckTimer()
	}
}

// sendAgain sends a frame for a chunk that the card dropped, or frees its tag if its run has failed.
func (l *lane) sendAgain() {
	id := uint8(bits.TrailingZeros64(l.resend))
	l.resend &^= 1 << id
	if r := l.peer.refSlot(l, id); r != nil {
		l.sendChunk(&chunk{request: r, id: id, again: true, chunkSpan: l.slots[id].chunkSpan})
	} else {
		l.completeSlot(id, errRequestClosed)
	}
}

// revalidateKeys follows a reply to a frame that was sent in place of keys that are in doubt. After any queue breaks, a
// share may have ended and its keys may have gone to another. Success shows that the share was open since.
func (l *lane) revalidateKeys(id uint8, status wire.Status) {
	l.validating &^= 1 << id
	if status != wire.StatusOK {
		return
	}
	if r := l.peer.refSlot(l, id); r != nil {
		_, remote := r.plan.Sides()
		span := &l.slots[id].chunkSpan
		l.remote = remote.AppendExtents(l.remote[:0], span.off, int64(span.size))
		for _, e := range l.remote {
			e.Region.KeysValidated.Store(l.ops[id].epoch)
		}
		r.unref(nil)
	}
}
