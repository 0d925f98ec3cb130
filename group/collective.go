package group

import (
	"context"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/group/collective"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	"github.com/ferry-xfer/ferry/internal/group/tagged"
)

// Barrier returns once every rank has called it.
func (g *Group) Barrier(ctx context.Context) error {
	return g.collective(ctx, "barrier", operands{}, g.team.Barrier)
}

// Broadcast copies the root's buf to every other rank's.
func Broadcast[T Number](ctx context.Context, g *Group, buf []T, root int) error {
	b := bytesOf(buf)
	return g.collective(ctx, "broadcast", operands{dst: b, relays: true}, func() error {
		return g.team.Broadcast(typeOf[T](), b, root)
	})
}

// Reduce sets the root's dst to the reduction of every rank's src, element by element. Other ranks' dst is
// ignored.
func Reduce[T Number](ctx context.Context, g *Group, dst, src []T, op Op, root int) error {
	d, s := bytesOf(dst), bytesOf(src)
	return g.collective(ctx, "reduce", operands{dst: g.ifRoot(root, d), src: s}, func() error {
		return g.team.Reduce(typeOf[T](), d, s, reduce.Op(op), root)
	})
}

// Allreduce sets every rank's dst to the reduction of every rank's src, element by element.
func Allreduce[T Number](ctx context.Context, g *Group, dst, src []T, op Op) error {
	d, s := bytesOf(dst), bytesOf(src)
	return g.collective(ctx, "allreduce", operands{dst: d, src: s, relays: true}, func() error {
		return g.team.Allreduce(typeOf[T](), d, s, reduce.Op(op))
	})
}

// Gather puts each rank's src in its part of the root's dst. Other ranks' dst is ignored, but all give the
// same counts.
func Gather[T Number](ctx context.Context, g *Group, dst, src []T, counts []int, root int) error {
	d, s := bytesOf(dst), bytesOf(src)
	return g.collective(ctx, "gather", operands{dst: g.ifRoot(root, d), src: s}, func() error {
		return g.team.Gather(typeOf[T](), d, s, counts, root)
	})
}

// Scatter puts each rank's part of the root's src in its dst. Other ranks' src is ignored, but all give the
// same counts.
func Scatter[T Number](ctx context.Context, g *Group, dst, src []T, counts []int, root int) error {
	d, s := bytesOf(dst), bytesOf(src)
	return g.collective(ctx, "scatter", operands{dst: d, src: g.ifRoot(root, s)}, func() error {
		return g.team.Scatter(typeOf[T](), d, s, counts, root)
	})
}

// Allgather puts each rank's src in its part of every rank's dst.
func Allgather[T Number](ctx context.Context, g *Group, dst, src []T, counts []int) error {
	d, s := bytesOf(dst), bytesOf(src)
	return g.collective(ctx, "allgather", operands{dst: d, src: s, relays: true}, func() error {
		return g.team.Allgather(typeOf[T](), d, s, counts)
	})
}

// ReduceScatter sets each rank's dst to its part of the reduction of every rank's src.
func ReduceScatter[T Number](ctx context.Context, g *Group, dst, src []T, counts []int, op Op) error {
	d, s := bytesOf(dst), bytesOf(src)
	return g.collective(ctx, "reduce-scatter", operands{dst: d, src: s}, func() error {
		return g.team.ReduceScatter(typeOf[T](), d, s, counts, reduce.Op(op))
	})
}

// AllToAll puts part j of rank i's src in part i of rank j's dst. The counts are this rank's own.
func AllToAll[T Number](ctx context.Context, g *Group, dst, src []T, dstCounts, srcCounts []int) error {
	d, s := bytesOf(dst), bytesOf(src)
	return g.collective(ctx, "all-to-all", operands{dst: d, src: s}, func() error {
		return g.team.AllToAll(typeOf[T](), d, s, dstCounts, srcCounts)
	})
}

var errBusy = errs.New(errs.ErrActive, "another collective of this group is under way")

// operands are the slices that a collective touches on this rank.
type operands struct {
	dst, src []byte
	relays   bool // it sends from dst too
}

func (o *operands) dstAccess() tagged.Access {
	if o.relays {
		return tagged.Read | tagged.Write
	}
	return tagged.Write
}

// ifRoot leaves out a slice that is ignored on other ranks.
func (g *Group) ifRoot(root int, b []byte) []byte {
	if g.rank != root {
		return nil
	}
	return b
}

// collective runs an algorithm that touches the operands. If it fails before that, nothing has been sent, and
// the caller may try again.
func (g *Group) collective(ctx context.Context, name string, o operands, algorithm func() error) error {
	if err := ctx.Err(); err != nil {
		return failed(err, name)
	}
	if !g.busy.CompareAndSwap(false, true) {
		return failed(errBusy, name)
	}
	defer g.busy.Store(false)
	guarded, release, err := tagged.Guard(ctx, o.dst, o.src)
	if err != nil {
		return failed(err, name)
	}
	defer release()
	return failed(g.runGuarded(ctx, guarded, &o, algorithm), name)
}

// runGuarded takes the caller's context, and one that also ends if an operand's
// region starts closing.
func (g *Group) runGuarded(ctx, guarded context.Context, o *operands, algorithm func() error) error {
	if err := g.exchange.Begin(guarded); err != nil {
		return err
	}
	defer g.exchange.End()
	err := g.exchange.Register(o.dst, o.src, o.dstAccess())
	if err != nil {
		err = g.team.Refuse(err)
	} else {
		err = algorithm()
	}
	if collective.Recoverable(err) {
		return err
	}
	if ctx.Err() == nil && errors.Is(err, guarded.Err()) {
		err = context.Cause(guarded)
	}
	g.comm.Abandon(err)
	return err
}
