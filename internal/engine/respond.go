package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/splice"
	"github.com/ferry-xfer/ferry/internal/mem/list"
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
	descriptor *wire.Descriptor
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
			a.descriptor = &s.descriptor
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
	if b.header.Op == wire.OpNotify && b.header.Flags&wire.FlagNoReply != 0 {
		r.slot(id).inUse = false
		r.serving--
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

// resolve points v at what a peer's extents stand for, under the guards of their shares. This and serveDelegated are
// the only places where a peer's numbers become memory. It returns one of the shares that need staging, if any do.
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
	r.answer(r.replies.pop())
	return true
}

// sendEmptyReplies sends those that have no body, as far as there is room, and drops the others.
func (r *responder) sendEmptyReplies() {
	for r.replies.count > 0 && r.lane.transport.CanSend(0) {
		if id := r.replies.pop(); r.slot(id).size == 0 {
			r.answer(id)
		}
	}
}

func (r *responder) answer(id uint16) {
	out, a := &r.lane.out, r.slot(id)
	head := out.newHead(wire.Header{Op: wire.OpReply, Slot: id})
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
		out.send(head)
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
		if pipe != nil && source.Splice(pipe) {
			l.out.later(func() {
				r.slot(id).turn = turn
				r.replies.push(id)
			})
			return
		}
		buffer := staging.Get()
		err := source.Load(ctx, [][]byte{buffer[:size]}, errShareEnded)
		if err != nil && ctx.Err() == nil {
			staged.loadFailure.CompareAndSwap(nil, &err)
		}
		l.out.later(func() {
			a := r.slot(id)
			a.pipe, a.loaded, a.turn, a.err = nil, buffer, turn, err
			r.replies.push(id)
		})
	})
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

// beginDelegated takes a write that this agent is to make, from a share of the writer's. Objects are written so,
// because an upload needs to know where a write ends. So is mapped GPU memory, so that nobody writes through a mapping.
func (r *responder) beginDelegated(id uint16, rest []byte) error {
	if !isReserved(id) {
		return wire.Violation("a delegated write in slot %d, which is not reserved", id)
	}
	d, err := wire.ParseDelegation(rest)
	if err != nil {
		return err
	}
	l, ctx := r.lane, r.contextOf(id)
	r.slot(id).op = servedOp{wire.OpWrite, d.Into.Len}
	source := wire.Descriptor{ID: d.Source, Size: d.Into.Len, Readable: true}
	if d.Scatter == nil {
		source.Staged = d.SourceStaged
		s := r.findShare(d.Into.Share)
		l.link.workers.Go(func() { r.replyLater(id, s.serveDelegated(ctx, d.Into, l.peer.regionOf(source))) })
		return nil
	}
	source.Mappable = d.Mappable
	to, err := r.resolveMapped(d.Scatter)
	l.link.workers.Go(func() {
		if err == nil {
			err = l.peer.mappings.ServeWrite(ctx, to, l.peer.regionOf(source), errShareEnded)
		}
		r.replyLater(id, err)
	})
	return nil
}

func (r *responder) resolveMapped(wanted []wire.Extent) (*view.View, error) {
	to := new(view.View)
	if _, err := r.resolve(to, wanted, true); err != nil {
		return nil, err
	}
	for _, e := range wanted {
		switch s := r.findShare(e.Share); {
		case s == nil: // it has just ended, and may not have been Mappable
			return nil, errShareEnded
		case s.descriptor.Mappable.Kind != wire.MappingCUDA:
			return nil, errs.New(errs.ErrDenied, "the share is not Mappable GPU memory, so it takes plain writes")
		}
	}
	return to, nil
}

// serveDelegated fills part of a share of objects, which is nil if its ID is unknown.
func (s *Share) serveDelegated(ctx context.Context, into wire.Extent, source *region.Region) error {
	if err := s.allows(true); err != nil {
		return err
	}
	if !s.holds(into) {
		return s.outside(into)
	}
	if !s.descriptor.Objects {
		return errs.New(errs.ErrDenied, "the share has no objects, so it takes plain writes")
	}
	if !s.guard.Acquire() {
		return errShareEnded
	}
	defer s.guard.Release()
	ctx, stop := guard.Set{&s.guard}.Watch(ctx, errShareEnded)
	defer stop()

	dst := s.list // which may have objects of no bytes
	if into.Len < dst.Size() {
		dst = dst.Cut(list.ByteRange{Off: into.Off, Len: into.Len})
	}
	err := s.agent.copyNested(ctx, dst, list.Range(source, 0, source.Size))
	if errors.Is(err, errRegionClosed) { // a region starts to close just before its shares
		return errShareEnded
	}
	return guard.CauseOr(ctx, err)
}
