package window

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/collective"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// packSize is how many bytes of small accesses, or of accumulates, are packed
	// into one message.
	packSize = 256 << 10
	// directFrom is the size from which a put or a get is worth a message of its own, with no extra copy.
	directFrom = 32 << 10
)

// A direction is the bytes that this rank sends in one step, or those that it
// receives.
type direction struct {
	peer    int
	left    []Access // of the batch
	current []Access // the accesses of the current message
	direct  bool
	scratch []byte
	request collective.Request
}

// step is one pairwise exchange of a fence. This rank is the origin for one
// rank and, if isTarget, the target of another. All ranks go through batches
// and messages in the same order, and start both directions before they wait
// for either, so none relies on buffering.
func (w *Window) step(ctx context.Context, phase, target int, mine []Access, origin int, isTarget bool) error {
	var theirs []Access
	for isOrigin := len(mine) > 0; isOrigin || isTarget; {
		batch := mine[:min(len(mine), batchSize)]
		list, err := w.swapLists(target, batch, isOrigin, origin, isTarget)
		if err != nil {
			return err
		}
		theirs, err = parseList(theirs[:0], list, w.exposed)
		if err != nil {
			return err
		}
		out, in := &w.out, &w.in
		if phase == reading {
			out.peer, out.left, in.peer, in.left = origin, theirs, target, batch
		} else {
			out.peer, out.left, in.peer, in.left = target, batch, origin, theirs
		}
		if err := w.swapBytes(ctx); err != nil {
			return err
		}
		mine, isOrigin, isTarget = mine[len(batch):], len(batch) == batchSize, len(theirs) == batchSize
	}
	return nil
}

func (w *Window) swapLists(target int, batch []Access, isOrigin bool, origin int, isTarget bool) (list []byte, err error) {
	var sent collective.Request
	if isOrigin {
		w.out.scratch = appendList(w.out.scratch[:0], batch)
		sent = w.exchange.Send(target, w.out.scratch)
	}
	if isTarget {
		list = w.in.resize(batchSize * entrySize)
		size, err := w.exchange.Wait(w.exchange.Receive(origin, list))
		if err != nil {
			return nil, err
		}
		list = list[:size]
	}
	if isOrigin {
		_, err = w.exchange.Wait(sent)
	}
	return list, err
}

func (w *Window) swapBytes(ctx context.Context) error {
	out, in := &w.out, &w.in
	defer func() { out.left, out.current, in.left, in.current = nil, nil, nil, nil }()
	for len(out.left) > 0 || len(in.left) > 0 {
		outgoing, incoming := out.nextMessage(), in.nextMessage()
		if len(in.current) > 0 {
			in.request = w.exchange.Start(tagged.Receive, in.peer, incoming)
		}
		if len(out.current) > 0 {
			if err := out.pack(ctx); err != nil {
				return err
			}
			if _, err := w.exchange.Wait(w.exchange.Start(tagged.Send, out.peer, outgoing)); err != nil {
				return err
			}
		}
		if len(in.current) > 0 {
			if err := w.unpack(ctx, incoming.Size()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *Access) isDirect() bool { return a.Type == 0 && a.Local.Size() >= directFrom }

// nextMessage takes the accesses that travel next, and returns their buffer.
// Both ends split alike.
func (s *direction) nextMessage() tagged.Buffer {
	s.direct = len(s.left) > 0 && s.left[0].isDirect()
	if s.direct {
		s.current, s.left = s.left[:1], s.left[1:]
		return s.current[0].Local
	}
	count, size := 0, int64(0)
	for ; count < len(s.left) && !s.left[count].isDirect() && size+s.left[count].Local.Size() <= packSize; count++ {
		size += s.left[count].Local.Size()
	}
	s.current, s.left = s.left[:count], s.left[count:]
	return tagged.OfMemory(s.resize(int(size)))
}

func (s *direction) resize(size int) []byte {
	s.scratch = slices.Grow(s.scratch[:0], size)[:size]
	return s.scratch
}

// each calls do with every packed access of the current message, and its bytes
// in that message.
func (s *direction) each(do func(a *Access, packed []byte) error) error {
	rest := s.scratch
	for i := 0; i < len(s.current) && !s.direct; i++ {
		size := s.current[i].Local.Size()
		if err := do(&s.current[i], rest[:size]); err != nil {
			return err
		}
		rest = rest[size:]
	}
	return nil
}

func (s *direction) pack(ctx context.Context) error {
	return s.each(func(a *Access, packed []byte) error { return a.Local.Load(ctx, packed) })
}

func (w *Window) unpack(ctx context.Context, due int64) error {
	size, err := w.exchange.Wait(w.in.request)
	if err != nil {
		return err
	}
	if int64(size) != due {
		return wire.Violation("%d bytes of accesses from rank %d, where %d were due", size, w.in.peer, due)
	}
	return w.in.each(func(a *Access, packed []byte) error {
		if a.Type != 0 {
			w.operand = slices.Grow(w.operand[:0], len(packed))[:len(packed)]
			if err := a.Local.Load(ctx, w.operand); err != nil {
				return err
			}
			reduce.Combine(a.Type, a.Op, packed, w.operand, packed)
		}
		return a.Local.Save(packed)
	})
}

const (
	entrySize = 18
	// batchSize is the most entries in one list. A shorter list is the last.
	batchSize = 1024
)

// An entry is what a target is told of an access.
type entry struct {
	offset, size int64
	typ          reduce.Type
	op           reduce.Op
}

func (a *Access) entry() entry { return entry{a.Offset, a.Local.Size(), a.Type, a.Op} }

func (e entry) check(exposed int64) error {
	switch {
	case e.offset < 0 || e.size < 0 || e.offset > exposed || e.size > exposed-e.offset:
		return errs.New(errs.ErrRange, "%d bytes at %d do not lie in the %d that are exposed", e.size, e.offset, exposed)
	case e.typ != 0 && !e.op.Valid():
		return errs.New(errs.ErrRange, "unknown op %d", e.op)
	case e.typ != 0 && (!e.typ.Valid() || e.size%int64(e.typ.Size()) != 0):
		return errs.New(errs.ErrRange, "%d bytes are not a whole number of %v", e.size, e.typ)
	}
	return nil
}

func appendList(list []byte, batch []Access) []byte {
	for i := range batch {
		e := batch[i].entry()
		list = binary.LittleEndian.AppendUint64(list, uint64(e.offset))
		list = append(binary.LittleEndian.AppendUint64(list, uint64(e.size)), byte(e.typ), byte(e.op))
	}
	return list
}

// parseList returns an origin's accesses as its target sees them: the exposed buffer is the local one.
func parseList(batch []Access, list []byte, exposed tagged.Buffer) ([]Access, error) {
	if len(list)%entrySize != 0 {
		return nil, wire.Violation("a list of accesses of %d bytes", len(list))
	}
	for ; len(list) > 0; list = list[entrySize:] {
		e := entry{int64(binary.LittleEndian.Uint64(list)), int64(binary.LittleEndian.Uint64(list[8:])), reduce.Type(list[16]), reduce.Op(list[17])}
		if err := e.check(exposed.Size()); err != nil || e.size == 0 || (e.typ != 0 && e.size > packSize) {
			return nil, wire.Violation("an access of %d bytes at %d, of type %d", e.size, e.offset, e.typ)
		}
		batch = append(batch, Access{Local: exposed.Range(e.offset, e.size), Type: e.typ, Op: e.op})
	}
	return batch, nil
}
