package group

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/group/window"
)

// A Window is a buffer on each rank, which the others put into, get from and
// accumulate into.
//
// Those three only queue an access, and the next [Window.Fence] carries it out.
// Their buffers belong to the window until it returns. Outside Fence nothing
// touches the exposed buffer, so a window needs no closing. Offsets are in
// bytes, and the rank may be this one.
type Window struct {
	group *Group
	impl  *window.Window
}

// Expose is a collective that makes a window of each rank's buffer. Their sizes may differ, and may be zero.
// Each must be writable, even if it is only got from.
func (g *Group) Expose(ctx context.Context, b Buffer) (*Window, error) {
	var w *Window
	err := g.collective(ctx, "expose", operands{}, func() error {
		impl, err := window.Expose(g.team, g.exchange, g.rank, g.Size(), g.windows, b.impl)
		if err == nil {
			w = &Window{g, impl}
			g.windows++
		}
		return err
	})
	return w, err
}

// Put has the next fence copy src into a rank's buffer.
func (w *Window) Put(rank int, offset int64, src Buffer) error {
	return w.add("put to", rank, window.Access{Offset: offset, Local: src.impl})
}

// Get has the next fence fill dst from a rank's buffer.
func (w *Window) Get(rank int, offset int64, dst Buffer) error {
	return w.add("get from", rank, window.Access{Offset: offset, Local: dst.impl, Get: true})
}

// Accumulate has the next fence combine src with the elements in a rank's buffer, and leave the result there.
func Accumulate[T Number](w *Window, rank int, offset int64, src []T, op Op) error {
	return w.add("accumulate to", rank, window.Access{Offset: offset, Local: Slice(src).impl, Type: typeOf[T](), Op: reduce.Op(op)})
}

func (w *Window) add(verb string, rank int, a window.Access) error {
	if err := w.impl.Add(rank, a); err != nil {
		return failed(err, fmt.Sprintf("%s rank %d", verb, rank))
	}
	return nil
}

// Fence is a collective that carries out every rank's accesses. Success means that all are in place.
//
// Gets come first, and see the buffers as they were when their owners called Fence. A rank's puts and
// accumulates follow in the order in which it made them, and the ranks take turns in a fixed order. So
// accesses may overlap at their target, and the result is the same in every run. But the bytes are unspecified
// if a get's dst is itself got from in the same fence, or a src is put or accumulated into.
//
// If Fence fails, this rank's accesses are dropped, unless the error is [ferry.ErrActive].
func (w *Window) Fence(ctx context.Context) error {
	taken := false
	err := w.group.collective(ctx, "fence", operands{}, func() error {
		taken = true
		return w.impl.Fence(ctx)
	})
	if !taken && !errors.Is(err, errBusy) {
		w.impl.Drop()
	}
	return err
}
