package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errNoSuchShare = errs.New(errs.ErrNotFound, "no share has that name; it may have been closed or have expired")

// A responder is the owner's side of a lane: it serves the peer's requests. It is the poller's. Every request frame is
// complete in itself, so it keeps no state for the peer's transfers, and its memory is bounded by the slots.
type responder struct {
	lane *lane
	responses
	delayed delayedReply
	// What it has served, until the agent's counters take it.
	bytesRead, bytesWritten atomic.Uint64
}

// responses are what an idle lane gives back.
type responses struct {
	serving    int // how many slots have not been answered
	answers    [wire.ReservedSlots]answer
	unreserved []answer
	replies    slotQueue
	// turns has a semaphore for each use of a store by chunks in unreserved slots.
	turns map[storeUse]semaphore

	wanted []wire.Extent // of the write that is arriving
	recent *[256]*Share  // by the low byte of the ID, to spare the agent's lock
}

// begin takes the head of a request.
func (r *responder) begin(header wire.Header, rest []byte) (err error) {
	l, id := r.lane, header.Slot
	a := r.slot(id)
	if a.inUse {
		return wire.Violation("slot %d is still in use", id)
	}
	a.inUse = true
	r.serving++
	l.served = true
	if l.takesSmall && l.link.hasExtraLanes {
		l.link.noticeSmall()
	}
	switch header.Op {
	case wire.OpWrite:
		a.op = servedOp{wire.OpWrite, int64(l.in.body.size)}
		return r.beginWrite(header, rest)
	case wire.OpNotify:
		return l.in.beginFragment(header, rest)
	case wire.OpDelegate:
		return r.beginDelegated(id, rest)
	case wire.OpValidate:
		a.result, err = r.validateShares(rest)
		if err != nil {
			return err
		}
	case wire.OpReport:
		if !l.takesSmall {
			return wire.Violation("a report on a bulk lane")
		}
		if err := l.peer.receiveReport(rest); err != nil {
			return err
		}
	case wire.OpRead:
		a.wanted, a.size, err = wire.ParseExtents(a.wanted[:0], rest)
		if err != nil {
			return err
		}
		a.op, a.mode, a.maySplice = r.servedRead(a), header.Flags&wire.FlagStreamed != 0, header.Flags&wire.FlagSplice != 0
		if header.Flags&wire.FlagValidate != 0 {
			a.err, a.size, a.op.bytes, a.wanted = r.validate(a.wanted), 0, 0, nil
		} else if !r.afford(id, workerCost+extentCost*int64(len(a.wanted))) {
			a.err, a.size, a.wanted = errNoRoom, 0, nil
		}
	default:
		a.op = servedOp{op: wire.OpOpen}
		s := l.peer.agent.shareByName(rest)
		if s != nil {
			s.addKeyHolder(l.peer)
		}
		if s != nil && s.live() {
			a.descriptor = s.describe()
		} else {
			a.err = errNoSuchShare
		}
	}
	r.replies.push(id)
	return nil
}

func (r *responder) beginWrite(header wire.Header, rest []byte) (err error) {
	in := &r.lane.in
	b := &in.body
	if header.Flags&wire.FlagNotify != 0 {
		if header.Flags&wire.FlagCounted != 0 || header.Arg > wire.MaxPiggyback || int(header.Arg) > len(rest) {
			return wire.Violation("a notification of %d bytes is piggybacked on a write", header.Arg)
		}
		if err := in.beginNotification(header); err != nil {
			return err
		}
		n := &in.notifications[header.Channel]
		n.arrived = copy(n.data, rest)
		rest = rest[n.arrived:]
	}
	var size int
	r.wanted, size, err = wire.ParseExtents(r.wanted[:0], rest)
	if err != nil {
		return err
	}
	if size != b.size {
		return wire.Violation("a write of %d bytes to extents of %d", b.size, size)
	}
	b.mode = memcopy.Mode(header.Flags&wire.FlagStreamed != 0)
	switch staged, err := r.resolve(&b.view, r.wanted, true); {
	case err != nil:
		b.discard(err)
	case staged != nil && header.Flags&wire.FlagNotify != 0:
		return wire.Violation("a notification is piggybacked on a write to a store")
	case staged != nil && !r.afford(header.Slot, workerCost+extentCost*int64(len(b.view.Extents))+bufferCost):
		b.discard(errNoRoom)
	case staged != nil:
		b.stage()
		r.noteLostKeys(header.Slot, r.wanted)
		r.slot(header.Slot).turn = r.turnFor(header.Slot, storeUse{staged.descriptor.ID, true})
	}
	return nil
}

// finish follows the last byte of a write or of a notification's fragment.
func (r *responder) finish() {
	l := r.lane
	b, id := &l.in.body, l.in.body.header.Slot
	if b.err == nil && b.staged != nil {
		save, turn, header, size := b.takeForSaving(errShareEnded), r.slot(id).turn, b.header, b.size
		l.link.workers.Go(func() {
			if !turn.acquire(l.link.ctx.Done()) {
				return
			}
			defer turn.release()
			if l.link.isLate() { // the wait may have been long
				l.link.abort(errLateWrite)
				return
			}
			err := save()
			l.link.countWrite(header, size, err)
			r.replyLater(id, err)
		})
		return
	}
	if b.header.Op == wire.OpWrite {
		l.link.countWrite(b.header, b.size, b.err)
	} else if b.header.Flags&wire.FlagCounted != 0 && b.err == nil {
		l.in.held.slot, l.in.held.present = id, true
		l.in.releaseHeld()
		return
	}
	if b.header.Op == wire.OpNotify || b.header.Flags&wire.FlagNotify != 0 {
		if !l.mayApply() {
			return
		}
		if b.err == nil {
			l.in.deliverIfWhole(b.header.Channel)
		} else {
			l.in.refuseNotification(b.header.Channel)
		}
	}
	if b.header.Op == wire.OpNotify && b.header.Flags&wire.FlagOrphan != 0 {
		r.answerOrphan(id)
		return
	}
	r.reply(id, b.err)
}

func (r *responder) reply(id uint16, err error) {
	r.slot(id).err = err
	r.replies.push(id)
}

// replyLater is for a worker.
func (r *responder) replyLater(id uint16, err error) { r.lane.out.later(func() { r.reply(id, err) }) }

// resolve points v at what a peer's extents stand for, under the guards of their shares. This, resolvePulled and
// serveDelegated are the only places where a peer's numbers become memory. It returns one of the shares that need staging, if any do.
func (r *responder) resolve(v *view.View, wanted []wire.Extent, write bool) (staged *Share, err error) {
	v.Reset()
	var s *Share
	for _, e := range wanted {
		if s == nil || s.descriptor.ID != e.Share {
			s = r.findShare(e.Share)
			if err := s.allows(write); err != nil {
				return nil, err
			}
			if write && s.descriptor.Objects {
				return nil, errs.New(errs.ErrDenied, "the share has objects, which take only delegated writes")
			}
			v.Guards.Add(&s.guard)
		}
		if !s.holds(e) {
			if write || !s.inLayout(e) {
				return nil, s.outside(e)
			}
			if err := s.checkConditions(); err != nil {
				return nil, err
			}
			if s.layout.Regions()[0].Kind == region.Stored {
				staged = s
			}
			v.Extents = s.layout.AppendExtents(v.Extents, e.Off-s.descriptor.Size, e.Len)
			continue
		}
		if s.descriptor.Staged {
			staged = s
		}
		v.Extents = s.list.AppendExtents(v.Extents, e.Off, e.Len)
	}
	if err := v.CheckConditions(); err != nil {
		return nil, err
	}
	return staged, nil
}

// allows returns why a peer may not use a share, which is nil if its ID is unknown.
func (s *Share) allows(write bool) error {
	switch {
	case s == nil || !s.live():
		return errShareEnded
	case write && !s.descriptor.Writable:
		return errs.New(errs.ErrDenied, "the share may not be written")
	case !write && !s.descriptor.Readable:
		return errs.New(errs.ErrDenied, "the share may not be read")
	}
	return nil
}

func (s *Share) holds(e wire.Extent) bool { return e.Off+e.Len <= s.descriptor.Size }

func (s *Share) outside(e wire.Extent) error {
	return errs.New(errs.ErrRange, "%d bytes at offset %d do not lie in a share of %d", e.Len, e.Off, s.descriptor.Size)
}

func (r *responder) findShare(id uint64) *Share {
	if r.recent == nil {
		r.recent = new([256]*Share)
	}
	cached := &r.recent[uint8(id)]
	if *cached == nil || (*cached).descriptor.ID != id {
		p := r.lane.peer
		*cached = p.agent.shareByID(id)
		if *cached != nil {
			(*cached).addKeyHolder(p) // it may have had the keys by other means than an open
		}
	}
	return *cached
}

// sendReply answers the oldest request, and returns false if there was no room to.
func (r *responder) sendReply() bool {
	if !r.lane.out.hasRoom(r.slot(r.replies.peek()).size) {
		return false
	}
	r.releaseDelayed()
	r.answer(r.replies.pop())
	return true
}

// sendEmptyReplies sends those that have no body, as far as there is room, and drops the others.
func (r *responder) sendEmptyReplies() {
	r.releaseDelayed()
	for r.replies.count > 0 && r.lane.transport.CanSend(0) {
		if id := r.replies.pop(); r.slot(id).size == 0 {
			r.answer(id)
		}
	}
}

func (r *responder) answer(id uint16) {
	out, a := &r.lane.out, r.slot(id)
	head := out.newHead(wire.Header{Op: wire.OpReply, Slot: id, Flags: a.flags})
	switch {
	case a.err == errNoRoom: //nolint:errorlint // it is never wrapped
		a.op = servedOp{}
		out.send(out.newHead(wire.Header{Op: wire.OpReply, Slot: id, Arg: uint32(wire.StatusNoRoom)}))
	case a.err != nil:
		if p := r.lane.peer; errors.Is(a.err, syscall.EFAULT) {
			p.agent.config.Logger.Error("shared memory has faulted under a peer's copy", "peer", p.Name(), "cause", a.err)
		}
		status, detail := wire.EncodeFailure(a.err)
		out.send(append(out.newHead(wire.Header{Op: wire.OpReply, Slot: id, Arg: uint32(status)}), detail...))
	case a.descriptor != nil:
		out.send(a.descriptor.Append(head))
	case a.pipe != nil:
		r.sendSpliced(id)
	case a.loaded != nil:
		out.sendBytes(head, a.loaded[:a.size])
	case a.size == 0:
		out.send(append(head, a.result...))
	case !r.answerRead(id, head):
		return
	}
	r.count(a)
	if a.loaded != nil {
		staging.Put(a.loaded)
		a.turn.release()
	}
	if a.borrowed > 0 {
		r.lane.link.repay(a.borrowed)
		if cap(a.wanted) > keptExtents {
			a.wanted = nil
		}
	}
	if a.cancel != nil {
		a.cancel()
	}
	*a = answer{wanted: a.wanted}
	r.serving--
}

// answerRead sends the bytes and returns true, or arranges for the slot to be answered again.
func (r *responder) answerRead(id uint16, head []byte) bool {
	l, a := r.lane, r.slot(id)
	staged, err := r.resolve(&l.out.source, a.wanted, false)
	if staged != nil {
		r.noteLostKeys(id, a.wanted)
		r.load(id, staged)
		return false
	}
	if err == nil {
		// The reader ignores a reply that is spoiled, so the slot is answered again either way.
		_, err = l.out.sendSource(head, a.size, a.mode, errShareEnded)
		if err == nil {
			return true
		}
	}
	a.err = err
	r.replies.push(id)
	return false
}

// load reads a chunk from a store on a worker, and then has its slot answered again.
func (r *responder) load(id uint16, staged *Share) {
	l, size := r.lane, r.slot(id).size
	source, ctx, turn := l.out.source.Take(), r.contextOf(id), r.turnFor(id, storeUse{staged.descriptor.ID, false})
	pipe := r.pipeFor(r.slot(id), staged, source)
	r.slot(id).pipe = pipe
	l.link.workers.Go(func() {
		if !turn.acquire(l.link.ctx.Done()) {
			return
		}
		// Only now, so that the reads that wait for their turn hold no more than they need.
		if !isReserved(id) && !l.link.borrow(bufferCost) {
			turn.release()
			r.replyLater(id, errNoRoom)
			return
		}
		if pipe != nil && source.Splice(pipe) {
			l.out.later(func() { r.finishLoad(id, turn, nil) })
			return
		}
		buffer := staging.Get()
		err := source.Load(ctx, [][]byte{buffer[:size]}, errShareEnded)
		if err != nil && ctx.Err() == nil {
			staged.loadFailure.CompareAndSwap(nil, &err)
		}
		l.out.later(func() {
			a := r.slot(id)
			a.pipe, a.loaded = nil, buffer
			r.finishLoad(id, turn, err)
		})
	})
}

// finishLoad gives an answer what its worker has held.
func (r *responder) finishLoad(id uint16, turn semaphore, err error) {
	a := r.slot(id)
	a.turn = turn
	if !isReserved(id) {
		a.borrowed += bufferCost
	}
	r.reply(id, err)
}

// cancel ends the work for a slot. It ignores a cancel that has crossed its reply.
func (r *responder) cancel(id uint16) {
	if in := &r.lane.in; in.held.present && in.held.slot == id {
		in.refuseHeld(errWithdrawn)
	} else if r.slot(id).inUse {
		r.contextOf(id)
		r.slot(id).cancel()
	}
}

// contextOf returns the context of the work for a slot, which ends with a cancel or with the link.
func (r *responder) contextOf(id uint16) context.Context {
	a := r.slot(id)
	if a.ctx == nil {
		a.ctx, a.cancel = context.WithCancel(r.lane.link.ctx)
	}
	return a.ctx
}
