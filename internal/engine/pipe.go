package engine

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
	"github.com/ferry-xfer/ferry/store"
)

// This file is the pipeline. It carries local copies that involve a store, and those with a peer that
// involve a local object or write to the peer's. A run is cut into spans, several of which move at once.

// pipeWidth is how many spans move at once, unless a store says otherwise.
const pipeWidth = 4

// A stride bounds one step. That is also how long a Close or a cancellation may have to wait.
type stride struct {
	bytes   int64
	extents int
}

var (
	bufferedStride = stride{int64(len(staging.Buffer{})), wire.MaxExtents}
	inPlaceStride  = stride{8 << 20, wire.MaxExtents}
	// A device's queue is best kept full by one thread, in steps so long that it seldom runs dry.
	queuedStride = stride{32 << 20, 8192}
	// A GPU's steps dwarf the wait for each, and are so many that some are planned while others move.
	deviceStride = stride{32 << 20, 4096}
)

// A pipe is a request's plan for the pipeline.
type pipe struct {
	legs         []leg
	dstIs, srcIs reach
	hasObjects   bool
	byDevice     bool // the lists hold only devices and host memory
	stride       stride
	width        int

	// importer is set if the destination's owner copies from a mapping of the source. A read has the other two.
	importer     region.Importer
	atlas        atlas
	confirmation *Request
}

func newPipe(legs []leg, to, from side) *pipe {
	p := &pipe{legs: legs, dstIs: to.reach, srcIs: from.reach, hasObjects: to.objects || from.objects, width: pipeWidth}
	switch {
	case !p.hasObjects && devicesReach(legs[0].dst) && devicesReach(legs[0].src):
		p.stride, p.byDevice = deviceStride, true
	case !p.loadsInPlace() && !p.savesInPlace():
		p.stride = bufferedStride
	case (to.queued || from.queued) && !p.hasObjects:
		p.stride, p.width = queuedStride, 1
	default:
		p.stride = inPlaceStride
	}
	if object := cmp.Or(to.object, from.object); object != nil {
		_, p.width = object.Parts(0)
	}
	return p
}

// A reach says how the bytes of a list are got at. The greatest of its regions' holds for the whole.
type reach uint8

const (
	inMemory reach = iota
	lending        // Ferry's own stores, which may be lent the other side's memory
	buffered       // a user's store or a peer's share, which see only staging buffers
)

func reachOf(r *region.Region) reach {
	switch {
	case r.Kind == region.Host:
		return inMemory
	case r.Self != nil:
		return lending
	default:
		return buffered
	}
}

// endPipe ends the hold that the run began with.
func (r *Request) endPipe(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leavePipe(err)
	r.refs--
	if r.err != nil {
		if r.leftBehind != nil { // formatted, not wrapped: the kind is that of the cause
			r.err, r.leftBehind = fmt.Errorf("%w; %s", r.err, r.leftBehind.Error()), nil
		}
		r.finishIfDone()
		return
	}
	r.issued, r.completed = r.size, r.size
	if r.notifyPending && r.peer.link != nil {
		r.peer.link.lanes[0].wake()
	}
	r.finishIfDone()
}

func (r *Request) leavePipe(err error) {
	r.stopPipe()
	r.stopPipe = nil
	r.dataEntry.Leave()
	if err != nil {
		r.abort(err)
	}
}

func (r *Request) regionGuards() (guards guard.Set) {
	for _, held := range slices.Concat(r.dst.Regions(), r.src.Regions()) {
		guards.Add(&held.Guard)
	}
	return guards
}

func (r *Request) carryLegs(ctx context.Context) error {
	if r.pipe.importer != nil {
		// A source that closes ends the share that it is lent by, which the peer would report as revoked.
		ctx, stop := r.regionGuards().Watch(ctx, errRegionClosed)
		defer stop()
		return causeOr(ctx, r.carryMapped(ctx))
	}
	legs, width := r.pipe.legs, r.pipe.width
	if r.pipe.hasObjects {
		// These wait on a network while they hold their regions, so closing one must end the wait.
		var stop func()
		ctx, stop = r.regionGuards().Watch(store.WithSnapshot(ctx), errRegionClosed)
		defer stop()
	}
	if len(legs) == 1 {
		return causeOr(ctx, r.carry(ctx, legs[0], width))
	}
	return parallel.Each(ctx, width, slices.Values(legs), func(ctx context.Context, l leg) error {
		return r.carry(ctx, l, (width+len(legs)-1)/len(legs))
	})
}

func (r *Request) carry(ctx context.Context, l leg, width int) error {
	switch {
	case l.whole.Region == nil:
		err := parallel.Each(ctx, width, r.pipe.spans(l), func(ctx context.Context, s list.ByteRange) error { return r.move(ctx, l, s) })
		if err == nil && r.pipe.hasObjects && r.peer == nil {
			err = l.verify(ctx, width)
		}
		return err
	case l.whole.Region.Kind == region.Remote:
		return r.delegateObjects(ctx, l)
	default:
		return r.upload(ctx, l, width)
	}
}

func (p *pipe) loadsInPlace() bool { return p.dstIs == inMemory && p.srcIs != buffered }
func (p *pipe) savesInPlace() bool { return p.srcIs == inMemory && p.dstIs == lending }

// spans cuts a leg so that a span of an object is one request, and any other is one step.
func (p *pipe) spans(l leg) iter.Seq[list.ByteRange] {
	return func(yield func(list.ByteRange) bool) {
		for s := (list.ByteRange{}); s.Off < l.src.Size(); s.Off += s.Len {
			if object := l.src.ExtentAt(s.Off, 1).Region.Object; object != nil {
				part, _ := object.Parts(l.src.Size())
				s.Len = l.src.ExtentAt(s.Off, part).Len
			} else {
				s.Len = l.dst.Fit(s.Off, l.src.Fit(s.Off, p.stride.bytes, p.stride.extents), p.stride.extents)
			}
			if !yield(s) {
				return
			}
		}
	}
}

func (r *Request) move(ctx context.Context, l leg, s list.ByteRange) error {
	if r.pipe.byDevice {
		return r.moveByDevice(l, s)
	}
	from := r.newSource(ctx, l.src, s)
	defer from.close()
	to := views.Get().(*view.View)
	defer views.Put(to)
	for from.left > 0 {
		before := from.left
		if err := r.step(from, to, l.dst); err != nil {
			return err
		}
		r.advance(before - from.left)
	}
	return nil
}

// step moves the source's next bytes to the same offset of dst.
func (r *Request) step(from *source, to *view.View, dst *list.List) error {
	off, most := from.off, r.pipe.stride
	n, err := from.next(dst.Fit(off, min(most.bytes, from.left), most.extents))
	if err != nil {
		return err
	}
	to.Cover(dst, off, n)
	if r.pipe.loadsInPlace() {
		return to.WithMemory(func(memory [][]byte) error { return from.fill(memory, n) })
	}
	if r.pipe.savesInPlace() {
		return from.lend(n, func(memory [][]byte) error { return to.Save(memory, errRegionClosed) })
	}

	buffer := staging.Get()
	defer staging.Put(buffer)
	memory := [][]byte{buffer[:n]}
	if err := from.fill(memory, n); err != nil {
		return err
	}
	if r.kind == kindWrite {
		return r.agent.copyWithin(from.ctx, dst.Cut(list.ByteRange{Off: off, Len: n}), r.agent.listOf(memory[0]))
	}
	return to.Save(memory, errRegionClosed)
}

func (r *Request) advance(n int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.completed += n
}

// copyWithin makes a copy that is part of another, whose failure alone is reported to the peer.
func (a *Agent) copyWithin(ctx context.Context, dst, src *list.List) error {
	r, err := a.planUnmapped(dst, src)
	if err != nil {
		return err
	}
	r.inner = true
	return r.perform(ctx, 0, nil)
}

// listOf returns a list of private memory.
func (a *Agent) listOf(memory []byte) *list.List {
	return list.Range(a.hostRegion(memory), 0, int64(len(memory)))
}
