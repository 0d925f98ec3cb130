package engine

import (
	"context"
	"errors"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errNoSuchShare = errs.New(errs.ErrNotFound, "no share has that name; it may have been closed or have expired")

// A server is the owner's side of a lane. Every request frame is complete in itself, so it keeps no
// state for the peer's runs, and its memory is bounded by the tags.
type server struct {
	serving uint64 // the tags that have not been answered
	answers [wire.Slots]answer
	replies slotQueue

	wanted []wire.Extent // of the write that is arriving
	recent *[256]*Share  // by the low byte of the key, to spare the agent's lock
}

// An answer is what a reply will say. The bytes of a read are looked up only when there is room to
// send them, so that the share is not held meanwhile.
type answer struct {
	op         servedOp
	err        error
	descriptor *wire.Descriptor
	size       int
	wanted     []wire.Extent
	loaded     *staging.Buffer
	ctx        context.Context // made only for work that calls a store
	cancel     context.CancelFunc
}

type slotQueue struct {
	ids          [wire.Slots]uint8
	first, count int
}

func (q *slotQueue) push(id uint8) {
	q.ids[(q.first+q.count)%wire.Slots] = id
	q.count++
}

func (q *slotQueue) peek() uint8 { return q.ids[q.first] }

func (q *slotQueue) pop() uint8 {
	id := q.peek()
	q.first, q.count = (q.first+1)%wire.Slots, q.count-1
	return id
}

func (l *lane) beginRequest(header wire.Header, rest []byte) (err error) {
	id := header.Slot
	if l.serving&(1<<id) != 0 {
		return wire.Violation("tag %d is still in use", id)
	}
	l.serving |= 1 << id
	l.served = true
	if l.takesSmall && l.link.hasExtraLanes {
		l.peer.mu.Lock()
		l.link.noticeSmall()
		l.peer.mu.Unlock()
	}
	a := &l.answers[id]
	switch header.Op {
	case wire.OpWrite:
		a.op = servedOp{wire.OpWrite, int64(l.body.size)}
		return l.beginWrite(header, rest)
	case wire.OpNotify:
		return l.beginFragment(header)
	case wire.OpDelegate:
		return l.beginDelegated(id, rest)
	case wire.OpReport:
		if err := l.receiveReport(rest); err != nil {
			return err
		}
	case wire.OpRead:
		a.wanted, a.size, err = wire.ParseExtents(a.wanted[:0], rest)
		if err != nil {
			return err
		}
		a.op = l.servedRead(a)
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
	l.replies.push(id)
	return nil
}

func (l *lane) beginWrite(header wire.Header, rest []byte) (err error) {
	b := &l.body
	if header.Flags&wire.FlagNotify != 0 {
		if header.Arg > wire.MaxPiggyback || int(header.Arg) > len(rest) {
			return wire.Violation("a note of %d bytes rides with a write", header.Arg)
		}
		if err := l.beginNotification(header); err != nil {
			return err
		}
		notification := &l.notifications[header.Channel]
		notification.arrived = copy(notification.data, rest)
		rest = rest[notification.arrived:]
	}
	var size int
	l.wanted, size, err = wire.ParseExtents(l.wanted[:0], rest)
	if err != nil {
		return err
	}
	if size != b.size {
		return wire.Violation("a write of %d bytes to extents of %d", b.size, size)
	}
	b.mode = memcopy.Mode(header.Flags&wire.FlagStreamed != 0)
	switch staged, err := l.resolve(&b.view, l.wanted, true); {
	case err != nil:
		b.discard(err)
	case staged != nil && header.Flags&wire.FlagNotify != 0:
		return wire.Violation("a note rides with a write to a store")
	case staged != nil:
		b.stage()
	}
	return nil
}

// finishRequest follows the last byte of a write or of a note's fragment.
func (l *lane) finishRequest() {
	b, id := &l.body, l.body.header.Slot
	if b.err == nil && b.staged != nil {
		save := b.takeForSaving(errShareEnded)
		l.link.workers.Go(func() { l.replyLater(id, save()) })
		return
	}
	if b.header.Op == wire.OpNotify || b.header.Flags&wire.FlagNotify != 0 {
		if !l.mayApply() {
			return
		}
		if b.err == nil {
			l.deliverIfWhole(b.header.Channel)
		} else {
			l.dropNotification(b.header.Channel)
		}
	}
	l.answers[id].err = b.err
	l.replies.push(id)
}

func (l *lane) replyLater(id uint8, err error) {
	l.later(func() {
		l.answers[id].err = err
		l.replies.push(id)
	})
}

// resolve points v at what a peer's extents stand for, under the guards of their shares. This and
// pull are the only places where a peer's numbers become memory. It returns one of the shares that need
// staging, if any do.
func (l *lane) resolve(v *view.View, wanted []wire.Extent, write bool) (staged *Share, err error) {
	v.Reset()
	var s *Share
	for _, e := range wanted {
		if s == nil || s.descriptor.ID != e.Share {
			s = l.findShare(e.Share)
			if err := s.allows(write); err != nil {
				return nil, err
			}
			if write && s.descriptor.Objects {
				return nil, errs.New(errs.ErrDenied, "the share has objects, which are written only by a pull")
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

// allows returns why a peer may not use a share, which is nil if its key is unknown.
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

func (l *lane) findShare(key uint64) *Share {
	if l.recent == nil {
		l.recent = new([256]*Share)
	}
	cached := &l.recent[uint8(key)]
	if *cached == nil || (*cached).descriptor.ID != key {
		*cached = l.peer.agent.shareByID(key)
		if *cached != nil {
			(*cached).addKeyHolder(l.peer) // it may have had the keys by other means than an open
		}
	}
	return *cached
}

// sendReply answers the oldest request, and returns false if there was no room to.
func (l *lane) sendReply() bool {
	if !l.hasRoom(l.answers[l.replies.peek()].size) {
		return false
	}
	l.answer(l.replies.pop())
	return true
}

func (l *lane) answer(id uint8) {
	a := &l.answers[id]
	head := l.newHead(wire.Header{Op: wire.OpReply, Slot: id})
	switch {
	case a.err != nil:
		if errors.Is(a.err, syscall.EFAULT) {
			l.peer.agent.config.Logger.Error("shared memory has faulted under a peer's copy", "peer", l.peer.Name(), "cause", a.err)
		}
		status, detail := wire.EncodeFailure(a.err)
		l.send(append(l.newHead(wire.Header{Op: wire.OpReply, Slot: id, Arg: uint32(status)}), detail...))
	case a.descriptor != nil:
		l.send(a.descriptor.Append(head))
	case a.loaded != nil:
		l.sendBytes(head, a.loaded[:a.size])
	case a.size == 0:
		l.send(head)
	case !l.answerRead(id, head):
		return
	}
	l.countAnswer(a)
	if a.loaded != nil {
		staging.Put(a.loaded)
	}
	if a.cancel != nil {
		a.cancel()
	}
	*a = answer{wanted: a.wanted}
	l.serving &^= 1 << id
}

// answerRead sends the bytes and returns true, or arranges for the tag to be answered again.
func (l *lane) answerRead(id uint8, head []byte) bool {
	a := &l.answers[id]
	staged, err := l.resolve(&l.source, a.wanted, false)
	if staged != nil {
		a.loaded = staging.Get()
		source, into := l.source.Take(), [][]byte{a.loaded[:a.size]}
		ctx := l.contextOf(id)
		l.link.workers.Go(func() {
			err := source.Load(ctx, into, errShareEnded)
			if err != nil && ctx.Err() == nil {
				staged.loadFailure.CompareAndSwap(nil, &err)
			}
			l.replyLater(id, err)
		})
		return false
	}
	if err == nil {
		// The reader ignores a reply that is spoiled, so the tag is answered again either way.
		_, err = l.sendSource(head, a.size, errShareEnded)
		if err == nil {
			return true
		}
	}
	a.err = err
	l.replies.push(id)
	return false
}
