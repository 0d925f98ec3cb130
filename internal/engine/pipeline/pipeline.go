// Package pipeline is the mover for copies with a store. It cuts a copy into steps, and moves several at once.
// Objects are read as streams and written whole.
package pipeline

import (
	"bufio"
	"context"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
	"github.com/ferry-xfer/ferry/store"
)

// A Peer is the other end of a copy that has one. Each call is a request of its own, on the lanes.
type Peer interface {
	Read(ctx context.Context, into []byte, src *list.List) error
	Write(ctx context.Context, dst *list.List, from []byte) error
	// Delegate shares src, and has the peer copy it to where the delegation says.
	Delegate(ctx context.Context, d wire.Delegation, src *list.List) error
}

// A Mover carries out a plan of the kind [plan.Pipeline].
type Mover struct {
	Plan *plan.Plan
	Peer Peer // nil for a local copy
	// ForPeer says that the copy is a peer's delegated write, which may not take effect after it has failed.
	ForPeer bool
}

// A transfer is one call of Move.
type transfer struct {
	*Mover
	plan.Transfer
}

var views = sync.Pool{New: func() any { return new(view.View) }}

// Move is that of [plan.Mover].
func (m *Mover) Move(ctx context.Context, progress plan.Transfer) error {
	if m.Plan.Single {
		return m.moveSingle(ctx, progress)
	}
	t, children, width := transfer{m, progress}, m.Plan.Children, m.Plan.Width
	if m.Plan.HasObjects {
		// These wait on a network while they hold their regions, so closing one must end the wait.
		var stop func()
		ctx, stop = m.Plan.Guards().Watch(store.WithSnapshot(ctx), view.ErrRegionClosed)
		defer stop()
	}
	if len(children) == 1 {
		return guard.CauseOr(ctx, t.moveChild(ctx, children[0], width))
	}
	return parallel.Each(ctx, width, slices.Values(children), func(ctx context.Context, c plan.Child) error {
		return t.moveChild(ctx, c, (width+len(children)-1)/len(children))
	})
}

func (t transfer) moveChild(ctx context.Context, c plan.Child, width int) error {
	switch c.Kind {
	case plan.Upload:
		return t.upload(ctx, c, width)
	case plan.Delegate:
		err := t.Peer.Delegate(ctx, wire.Delegation{Into: wire.Extent{Share: c.Whole.Region.ShareID, Off: c.Whole.Off, Len: c.Whole.Len}}, c.Src)
		if err == nil {
			t.Advance(c.Whole.Len)
		}
		return err
	default:
		move := func(ctx context.Context, r list.ByteRange) error { return t.moveRange(ctx, c, r) }
		if t.Plan.Grows {
			return parallel.Growing(ctx, width, t.ranges(c), func(r list.ByteRange) int64 { return r.Len }, move)
		}
		err := parallel.Each(ctx, width, t.ranges(c), move)
		if err == nil && t.Plan.HasObjects && t.Peer == nil {
			err = verify(ctx, c, width)
		}
		return err
	}
}

// ranges cuts a child so that a range of an object is one request, and any other is one step.
func (t transfer) ranges(c plan.Child) iter.Seq[list.ByteRange] {
	return func(yield func(list.ByteRange) bool) {
		for r := (list.ByteRange{}); r.Off < c.Src.Size(); r.Off += r.Len {
			if object := c.Src.ExtentAt(r.Off, 1).Region.Object; object != nil {
				part, _ := object.Parts(c.Src.Size())
				if part <= 0 { // the store breaks its contract, and the copy would never end
					part = t.Plan.Limit.Bytes
				}
				r.Len = c.Src.ExtentAt(r.Off, part).Len
			} else {
				r.Len = t.Plan.Limit.At(c.Dst, c.Src, r.Off)
			}
			if !yield(r) {
				return
			}
		}
	}
}

func (t transfer) moveRange(ctx context.Context, c plan.Child, r list.ByteRange) error {
	from := t.newSource(ctx, c.Src, r)
	defer from.close()
	to := views.Get().(*view.View)
	defer views.Put(to)
	for from.left > 0 {
		before := from.left
		if err := t.step(from, to, c.Dst); err != nil {
			return err
		}
		t.Advance(before - from.left)
	}
	return nil
}

// step moves the source's next bytes to the same offset of dst.
func (t transfer) step(from *source, to *view.View, dst *list.List) error {
	off, limit := from.off, t.Plan.Limit
	n, err := from.next(dst.Fit(off, min(limit.Bytes, from.left), limit.Extents))
	if err != nil {
		return err
	}
	to.Cover(dst, off, n)
	switch t.Plan.Step {
	case plan.DirectLoad:
		return to.WithMemory(func(memory [][]byte) error { return from.fill(memory, n) })
	case plan.DirectSave:
		return from.withMemory(n, func(memory [][]byte) error { return to.Save(memory, view.ErrRegionClosed) })
	}

	buffer := staging.Get()
	defer staging.Put(buffer)
	memory := [][]byte{buffer[:n]}
	if err := from.fill(memory, n); err != nil {
		return err
	}
	if t.Plan.Direction == plan.Write {
		return t.Peer.Write(from.ctx, dst.Cut(list.ByteRange{Off: off, Len: n}), memory[0])
	}
	return to.Save(memory, view.ErrRegionClosed)
}

// upload gives the store a reader for each part, so that no part is held in memory.
func (t transfer) upload(ctx context.Context, c plan.Child, width int) error {
	target := c.Whole.Region
	if !target.Guard.Acquire() {
		return view.ErrRegionClosed
	}
	defer target.Guard.Release()
	open := func(ctx context.Context, off, n int64) io.ReadCloser {
		from := t.newSource(ctx, c.Src, list.ByteRange{Off: off, Len: n})
		if t.Plan.SrcInMemory {
			return part{from, from}
		}
		// HTTP asks for a few pages at a time, each of which would be a call to a store or a peer.
		return part{bufio.NewReaderSize(from, int(min(n, int64(len(staging.Buffer{}))))), from}
	}
	return target.Object.Replace(ctx, store.Content{
		Size: c.Whole.Len, Concurrency: width, Open: open, Sent: t.Advance, Warn: t.LeftBehind, MustWait: t.ForPeer,
	})
}

type part struct {
	io.Reader
	source *source
}

func (p part) Close() error {
	p.source.close()
	return nil
}
