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
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file has a lane's card move chunks in place. Such a chunk keeps its hold and its guards until the card lets
// go. If the card drops it instead, it is sent again as a frame, and the owner's reply says what is true: that its
// share has ended, or that it was merely in the way.

const (
	// A chunk of more than fewPieces, whose mean size is under minPiece, is packed into a frame.
	fewPieces, minPiece = 4, 512
	// maxRidingWrite is the size up to which saving a round trip for the note is worth a copy at each end.
	maxRidingWrite = 8 << 10
	// auditPeriod is how long a card may keep a chunk that nobody wants, at least and half of at most.
	auditPeriod = 50 * time.Millisecond
)

// Why a chunk went as a frame, beside a lack of pins or keys.
var (
	errPacked      = fmt.Errorf("pieces of under %d bytes are packed", minPiece)
	errRidingNote  = fmt.Errorf("a write of up to %d bytes shares a frame with its notification", maxRidingWrite)
	errQueueBroke  = errors.New("the card's queue was being replaced")
	errUnvouched   = errors.New("a frame had yet to show that the share's keys hold")
	errOwnBuffer   = errors.New("the bytes pass through a staging buffer")
	errOtherRails  = errors.New("the share's keys are not for the card in use")
	errNoCarrier   = errors.New("one of the cards can register memory only for a single queue")
	errNobodyWaits = errors.New("it kept memory that had to be given back")
	errNoKeys      = errors.New("the share has no keys")
)

// carrying is the driver's, but for the timer.
type carrying struct {
	carrier transport.Carrier // or nil
	cargo   *[wire.Tags]cargo
	// Sets of tags: those that the card has, those of them that the last audit found unwanted, those that must
	// be sent again as frames, and the frames whose replies will vouch for keys.
	carried, condemned, resend, vouching uint64
	lent                                 uint64 // the tags of loans, until they have landed or are fenced
	cardFull                             bool
	remote                               []list.Extent

	audit      *time.Timer
	auditArmed bool
	auditDue   atomic.Bool
}

type cargo struct {
	request *Request
	guards  guard.Set
	flushes []*region.Pinned // that are due once it has landed
	epoch   uint64           // of a frame that vouches
	loan    Loan
}

func (l *lane) takeCarrier(carrier transport.Carrier) {
	l.carrier, l.cargo = carrier, new([wire.Tags]cargo)
	l.audit = time.AfterFunc(time.Hour, func() {
		l.auditDue.Store(true)
		l.drive()
	})
	l.audit.Stop()
}

// whyStaged returns why no card could carry a copy between the lists, or nil.
func (r *Request) whyStaged() error {
	local, remote := r.sides()
	writes := r.kind == kindWrite
	for _, r := range local.Regions() {
		if r.Pinned == nil {
			return cmp.Or(r.Unpinned, errOwnBuffer)
		}
		if !writes && r.Pinned.Unseen != nil {
			return r.Pinned.Unseen
		}
	}
	for _, r := range remote.Regions() {
		if r.ShareKeys == nil && r.Size > 0 {
			return cmp.Or(r.ShareUnkeyed, errNoKeys)
		}
		if writes && r.ShareKeys != nil && r.ShareKeys.ReadOnly {
			return errKeysOnlyRead
		}
	}
	return nil
}

// Fallback returns why some of the latest run's bytes were staged though cards or a mapping were on offer, or nil.
func (r *Request) Fallback() error {
	if why := r.staged.Load(); why != nil {
		return *why
	}
	return nil
}

// carry passes a chunk, and its hold, to the card. If it returns false the chunk is left for a frame.
func (l *lane) carry(c *chunk) bool {
	why := l.post(c)
	if why != nil {
		c.request.staged.CompareAndSwap(nil, why)
		if !c.staged && c.request.hasStores() {
			l.peer.restage(l, c)
		}
	}
	return why == nil
}

func (l *lane) post(c *chunk) (whyNot *error) {
	r := c.request
	switch {
	case l.carrier == nil:
		return &errNoCarrier
	case c.again:
		return &errQueueBroke
	case r.uncarriable != nil:
		return &r.uncarriable
	case c.startsNote:
		return &errRidingNote
	}
	local, remote := r.sides()
	rail, cargo, epoch := l.carrier.Rail(), &l.cargo[c.tag], l.peer.epoch.Load()
	l.remote = remote.AppendExtents(l.remote[:0], c.off, int64(c.size))
	var share *region.Region
	for _, e := range l.remote {
		if e.Region == share {
			continue
		}
		share = e.Region
		switch {
		case share.Guard.Barred():
			return &errRegionClosed // which the frame finds too
		case rail.There >= share.ShareKeys.Rails:
			return &errOtherRails
		case share.KeysVouched.Load() < epoch:
			l.vouching, cargo.epoch = l.vouching|1<<c.tag, epoch
			if share.KeysVouched.Load() == 0 {
				return &errUnvouched
			}
			return &errQueueBroke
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
	batch := l.carrier.Begin()
	if batch == nil {
		return &errQueueBroke
	}
	if !l.source.Guards.Acquire() {
		return &errRegionClosed
	}
	batch.Write = c.op == wire.OpWrite
	batch.Flush = batch.Write && len(l.link.lanes) > 1 // what follows may leave by another card
	reg.Fill(batch, rail, l.source.Extents, l.remote)
	cargo.request, cargo.guards, l.source.Guards = r, l.source.Guards, cargo.guards
	cargo.flushes = nil
	if !batch.Write && r.stagedHere {
		cargo.flushes = appendFlushes(nil, l.source.Extents)
	}
	l.carried |= 1 << c.tag
	l.cardFull = l.carrier.Carry(c.tag)
	l.moved += frameCost + c.size/carriedPerCopied
	l.armAudit()
	return nil
}

// carriedPerCopied is about how many bytes can be posted in the time that it takes to copy one.
const carriedPerCopied = 8

func isFine(pieces, size int) bool { return pieces > fewPieces && size < pieces*minPiece }

func tagsIn(set uint64) iter.Seq[uint8] {
	return func(yield func(uint8) bool) {
		for set != 0 && yield(uint8(bits.TrailingZeros64(set))) {
			set &= set - 1
		}
	}
}

// reap reports whether the card had any news.
func (l *lane) reap() bool {
	if l.auditDue.Load() {
		l.auditCargo()
	}
	h := l.carrier.Reap()
	if h.Broke != nil {
		l.peer.epoch.Add(1)
		l.peer.agent.config.Logger.Info("replacing a queue", "peer", l.peer.Name(), "device", l.carrier.Rail().Name, "cause", h.Broke)
	}
	for tag := range tagsIn(h.Landed &^ l.lent) {
		if l.cargo[tag].flushes != nil {
			l.flushLater(tag)
		} else {
			l.settle(tag, nil)
		}
	}
	l.unload((h.Landed | h.Dropped) & l.carried)
	l.resend |= h.Fenced &^ l.lent
	l.lent &^= h.Landed | h.Fenced
	if l.cardFull && !h.Full {
		l.mayClaim = true
	}
	l.cardFull = h.Full
	return h.Landed|h.Dropped|h.Fenced != 0
}

// unload gives back the memory of chunks that the card has let go of.
func (l *lane) unload(tags uint64) {
	l.repay(tags & l.lent)
	for tag := range tagsIn(tags &^ l.lent) {
		cargo := &l.cargo[tag]
		cargo.guards.Release()
		l.woke = cargo.request.letGo(nil) || l.woke
		cargo.request = nil
	}
	l.carried &^= tags
	l.condemned &^= tags
}

func (l *lane) armAudit() {
	if !l.auditArmed {
		l.auditArmed = true
		l.audit.Reset(auditPeriod)
	}
}

// auditCargo takes memory back from a card that is stuck, as some are with a frozen peer, if someone is waiting for it.
func (l *lane) auditCargo() {
	l.auditDue.Store(false)
	unwanted := l.recalledLoans()
	l.peer.mu.Lock()
	for tag := range tagsIn(l.carried &^ l.lent) {
		cargo := &l.cargo[tag]
		cargo.request.failIfCancelled()
		if cargo.request.err != nil || slices.ContainsFunc(cargo.guards, (*guard.Guard).Barred) {
			unwanted |= 1 << tag
		}
	}
	l.peer.mu.Unlock()
	if unwanted&l.condemned != 0 {
		l.carrier.Replace(errNobodyWaits)
	}
	l.condemned, l.auditArmed = unwanted, false
	if l.carried != 0 {
		l.armAudit()
	}
}

// sendAgain sends a frame for a chunk that the card dropped, or frees its tag if its run has failed.
func (l *lane) sendAgain() {
	tag := uint8(bits.TrailingZeros64(l.resend))
	l.resend &^= 1 << tag
	if r := l.peer.hold(l, tag); r != nil {
		l.sendChunk(&chunk{request: r, tag: tag, again: true, chunkSpan: l.slots[tag].chunkSpan})
	} else {
		l.settle(tag, errRequestClosed)
	}
}

// vouch follows a reply to a frame that was sent in place of keys that are in doubt. After any queue breaks, a
// share may have ended and its keys may have gone to another. Success shows that the share was open since.
func (l *lane) vouch(tag uint8, status wire.Status) {
	l.vouching &^= 1 << tag
	if status != wire.StatusOK {
		return
	}
	if r := l.peer.hold(l, tag); r != nil {
		_, remote := r.sides()
		span := &l.slots[tag].chunkSpan
		l.remote = remote.AppendExtents(l.remote[:0], span.off, int64(span.size))
		for _, e := range l.remote {
			e.Region.KeysVouched.Store(l.cargo[tag].epoch)
		}
		r.letGo(nil)
	}
}
