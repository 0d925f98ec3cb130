package window

import (
	"context"
	"slices"

	"github.com/ferry-xfer/ferry/internal/group/collective"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// parcelSize is how many bytes of small accesses, or of accumulates, travel as one message.
	parcelSize = 256 << 10
	// directFrom is the size from which a put or a get is worth a message of its own, with no extra copy.
	directFrom = 32 << 10
)

// A side is the bytes that leave this rank in one step, or those that come to it.
type side struct {
	peer     int
	left     []Access // of the batch
	parcel   []Access // what is on its way
	direct   bool
	scratch  []byte
	transfer collective.Transfer
}

// meet is one step of a fence. This rank is the origin for one rank and, if visited, the target of another.
// All ranks go through batches and parcels in the same order, and start both sides before they wait for
// either, so none relies on buffering.
func (w *Window) meet(ctx context.Context, phase, target int, mine []Access, origin int, visited bool) error {
	var theirs []Access
	for visiting := len(mine) > 0; visiting || visited; {
		batch := mine[:min(len(mine), batchSize)]
		list, err := w.swapLists(target, batch, visiting, origin, visited)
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
		mine, visiting, visited = mine[len(batch):], len(batch) == batchSize, len(theirs) == batchSize
	}
	return nil
}

func (w *Window) swapLists(target int, batch []Access, visiting bool, origin int, visited bool) (list []byte, err error) {
	var sent collective.Transfer
	if visiting {
		w.out.scratch = appendList(w.out.scratch[:0], batch)
		sent = w.exchange.Send(target, w.out.scratch)
	}
	if visited {
		list = w.in.room(batchSize * entrySize)
		size, err := w.exchange.Wait(w.exchange.Receive(origin, list))
		if err != nil {
			return nil, err
		}
		list = list[:size]
	}
	if visiting {
		_, err = w.exchange.Wait(sent)
	}
	return list, err
}

func (w *Window) swapBytes(ctx context.Context) error {
	out, in := &w.out, &w.in
	defer func() { out.left, out.parcel, in.left, in.parcel = nil, nil, nil, nil }()
	for len(out.left) > 0 || len(in.left) > 0 {
		outgoing, incoming := out.nextParcel(), in.nextParcel()
		if len(in.parcel) > 0 {
			in.transfer = w.exchange.Move(tagged.Receive, in.peer, incoming)
		}
		if len(out.parcel) > 0 {
			if err := out.pack(ctx); err != nil {
				return err
			}
			if _, err := w.exchange.Wait(w.exchange.Move(tagged.Send, out.peer, outgoing)); err != nil {
				return err
			}
		}
		if len(in.parcel) > 0 {
			if err := w.unpack(ctx, incoming.Size()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a *Access) isDirect() bool { return a.Type == 0 && a.Local.Size() >= directFrom }

// nextParcel takes the accesses that travel next, and returns their message. Both ends cut alike.
func (s *side) nextParcel() tagged.Buffer {
	s.direct = len(s.left) > 0 && s.left[0].isDirect()
	if s.direct {
		s.parcel, s.left = s.left[:1], s.left[1:]
		return s.parcel[0].Local
	}
	count, size := 0, int64(0)
	for ; count < len(s.left) && !s.left[count].isDirect() && size+s.left[count].Local.Size() <= parcelSize; count++ {
		size += s.left[count].Local.Size()
	}
	s.parcel, s.left = s.left[:count], s.left[count:]
	return tagged.OfMemory(s.room(int(size)))
}

func (s *side) room(size int) []byte {
	s.scratch = slices.Grow(s.scratch[:0], size)[:size]
	return s.scratch
}

// each calls do with every access of a parcel that is not direct, and its place in the message.
func (s *side) each(do func(a *Access, place []byte) error) error {
	rest := s.scratch
	for i := 0; i < len(s.parcel) && !s.direct; i++ {
		size := s.parcel[i].Local.Size()
		if err := do(&s.parcel[i], rest[:size]); err != nil {
			return err
		}
		rest = rest[size:]
	}
	return nil
}

func (s *side) pack(ctx context.Context) error {
	return s.each(func(a *Access, place []byte) error { return a.Local.Load(ctx, place) })
}

func (w *Window) unpack(ctx context.Context, due int64) error {
	size, err := w.exchange.Wait(w.in.transfer)
	if err != nil {
		return err
	}
	if int64(size) != due {
		return wire.Violation("%d bytes of accesses from rank %d, where %d were due", size, w.in.peer, due)
	}
	return w.in.each(func(a *Access, place []byte) error {
		if a.Type != 0 {
			w.aside = slices.Grow(w.aside[:0], len(place))[:len(place)]
			if err := a.Local.Load(ctx, w.aside); err != nil {
				return err
			}
			reduce.Combine(a.Type, a.Op, place, w.aside, place)
		}
		return a.Local.Save(place)
	})
}
