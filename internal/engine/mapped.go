package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/shared"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file copies from a mapping of a peer's memory. The destination's owner makes the copy, so nobody writes
// through a mapping, and a write is a pull. A mapping outlives its share, so what has been copied counts only once the
// share is confirmed to be live.

var (
	errOtherHost     = errs.New(wire.ErrUnmapped, "the peer is on another host, or in another network namespace")
	errSameProcess   = errs.New(wire.ErrUnmapped, "the peer is in this process")
	errNotOnGPU      = errs.New(wire.ErrUnmapped, "one side of the copy is not GPU memory")
	errNotOnHost     = errs.New(wire.ErrUnmapped, "one side of the copy is not host memory")
	errMappingClosed = errs.New(wire.ErrUnmapped, "it was closed during the copy")
	errShareOptsOut  = errs.New(wire.ErrUnmapped, "one of the peer's shares is not Mappable")
	errSourceHidden  = errs.New(wire.ErrUnmapped, "the source of the write is in no Mappable share")
)

const (
	// A read of host memory below mapFrom bytes is as fast by the transport.
	mapFrom = 16 << 10
	// confirmEvery bounds how much of a long one is copied from a share that has ended.
	confirmEvery = 512 << 20

	mappedPath = "mapped"
)

// A pull's extents must fit in its head.
var pulledStride = stride{wire.MaxMappedWrite, wire.MaxExtents}

// planMapping has the pipeline carry a copy with a peer, if its shares opt in and nothing is known to be in the way.
func (r *Request) planMapping() {
	local, remote := r.sides()
	optsIn := func(s *region.Region) bool { return s.ShareMappable.LayoutSize > 0 || s.ShareUnmapped != nil }
	if r.pipe != nil || r.size == 0 || !slices.ContainsFunc(remote.Regions(), optsIn) {
		return
	}
	// A write to host memory would be copied twice from a mapping, as it is through a ring, since it must be confirmed.
	ofHost := remote.Regions()[0].ShareMappable.Kind == wire.MappingHost
	if ofHost && (r.kind == kindWrite || r.size < mapFrom) {
		return
	}
	r.unmapped = whyUnmapped(local.Regions(), remote.Regions(), ofHost)
	if r.unmapped != nil {
		return
	}
	r.pipe = &pipe{importer: shared.Importer{}, legs: []leg{{dst: r.dst, src: r.src}}, stride: deviceStride, width: pipeWidth}
	if !ofHost {
		r.pipe.importer, r.pipe.byDevice = local.Regions()[0].Importer, true
	}
	if r.kind == kindWrite {
		r.pipe.stride = pulledStride
	} else {
		r.pipe.confirmation = r.peer.confirmation(remote.Regions()...)
	}
}

func whyUnmapped(local, remote []*region.Region, ofHost bool) error {
	kind, unlike := wire.MappingCUDA, errNotOnGPU
	isUnlike := func(r *region.Region) bool { return r.Importer == nil }
	if ofHost {
		kind, unlike = wire.MappingHost, errNotOnHost
		isUnlike = func(r *region.Region) bool { return r.Kind != region.Host }
	}
	for _, s := range remote {
		switch owner, here := s.ShareMappable.Owner, mapref.Here(); {
		case s.ShareUnmapped != nil:
			return s.ShareUnmapped
		case s.ShareMappable.LayoutSize == 0:
			return errShareOptsOut
		case owner.Host != here.Host:
			return errOtherHost
		case owner.Process == here.Process && !ofHost:
			return errSameProcess
		case s.ShareMappable.Kind != kind:
			return unlike
		}
	}
	if slices.ContainsFunc(local, isUnlike) {
		return unlike
	}
	return nil
}

// carryMapped falls back on an ordinary copy, which also finds out if the share has ended.
func (r *Request) carryMapped(ctx context.Context) error {
	carry := r.readMapped
	if r.kind == kindWrite {
		carry = r.writeMapped
	}
	err := carry(ctx)
	if errors.Is(err, wire.ErrUnmapped) && ctx.Err() == nil {
		return r.carryUnmapped(ctx, err)
	}
	if local, _ := r.sides(); err == nil {
		r.mu.Lock()
		r.path = cmp.Or(local.Regions()[0].Path, mappedPath)
		r.mu.Unlock()
	}
	return err
}

func (r *Request) carryUnmapped(ctx context.Context, why error) error {
	plain, err := r.agent.planUnmapped(r.dst, r.src)
	if err != nil {
		return err
	}
	r.mu.Lock()
	r.issued, r.completed = 0, 0
	r.mu.Unlock()
	plain.inner, plain.unmapped = true, why
	err = plain.perform(ctx, 0, nil)
	r.fallback.Store(plain.fallback.Load())
	return err
}

func (r *Request) readMapped(ctx context.Context) (err error) {
	if err := r.chartSource(ctx); err != nil {
		return err
	}
	var end int64
	for start := int64(0); start < r.size; start = end {
		if r.pipe.byDevice {
			end, err = r.size, parallel.Each(ctx, r.pipe.width, r.pipe.spans(r.pipe.legs[0]), r.readByDevice)
		} else {
			end = start + min(confirmEvery, r.size-start)
			err = r.copyStretch(start, end)
		}
		if err == nil {
			err = r.pipe.confirmation.perform(ctx, 0, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// chartSource keeps host memory mapped beyond the handle that it was read by. A pool is often lent by one short-lived
// share after another, and a page's first touch in a mapping costs more than copying it.
func (r *Request) chartSource(ctx context.Context) (err error) {
	if r.pipe.atlas != nil && !r.pipe.byDevice {
		return nil
	}
	charts := make(atlas)
	for _, remote := range r.src.Regions() {
		var holder *region.Region
		if r.pipe.byDevice {
			holder = remote
		}
		charts[remote], err = r.peer.chart(ctx, remote, holder, r.pipe.importer)
		if err != nil {
			return err
		}
	}
	r.pipe.atlas = charts
	return nil
}

func (r *Request) readByDevice(_ context.Context, s list.ByteRange) error {
	to, from := views.Get().(*view.View), views.Get().(*view.View)
	defer views.Put(to)
	defer views.Put(from)
	to.Cover(r.dst, s.Off, s.Len)
	from.Cover(r.src, s.Off, s.Len)
	to.Guards = append(to.Guards, from.Guards...)
	if err := r.pipe.atlas.carry(to, from.Extents); err != nil {
		return err
	}
	r.advance(s.Len)
	return nil
}

// carry has a device fill a view from extents of remote regions.
func (a atlas) carry(to *view.View, remote []list.Extent) (err error) {
	from := views.Get().(*view.View)
	defer views.Put(from)
	if err := a.cover(from, remote); err != nil {
		return err
	}
	if !to.Guards.Acquire() {
		return errRegionClosed
	}
	defer to.Guards.Release()
	err = staging.DeviceCopy(to.Extents, from.Extents, false)
	if errors.Is(err, errs.ErrClosed) {
		return errMappingClosed
	}
	return err
}

func (r *Request) writeMapped(ctx context.Context) error {
	if !r.agent.offersMappings(r.src) {
		return errSourceHidden
	}
	return parallel.Each(ctx, r.pipe.width, r.pipe.spans(r.pipe.legs[0]), func(ctx context.Context, s list.ByteRange) error {
		var delegation wire.Delegation
		for _, e := range r.dst.AppendExtents(nil, s.Off, s.Len) {
			if e.Region.Guard.Closing() {
				return errRegionClosed
			}
			delegation.Scatter = append(delegation.Scatter, wire.Extent{Share: e.Region.ShareID, Off: e.Off, Len: e.Len})
		}
		delegation.Into.Len = s.Len
		return r.delegate(ctx, delegation, r.src.Cut(s))
	})
}

// beginMappedWrite holds the shares only for the copy itself, and never while it waits for the writer.
func (l *lane) beginMappedWrite(id uint8, delegation wire.Delegation) {
	to := new(view.View)
	_, err := l.resolve(to, delegation.Scatter, true)
	for _, e := range delegation.Scatter {
		switch s := l.findShare(e.Share); {
		case err != nil:
		case s == nil: // it has just ended, and may not have been Mappable
			err = errShareEnded
		case s.descriptor.Mappable.Kind != wire.MappingCUDA:
			err = errs.New(errs.ErrDenied, "the share is not Mappable GPU memory, so it takes plain writes")
		}
	}
	ctx := l.contextOf(id)
	l.link.workers.Go(func() {
		if err == nil {
			err = l.peer.writeFromMapping(ctx, to, delegation)
		}
		l.replyLater(id, err)
	})
}

func (p *Peer) writeFromMapping(ctx context.Context, to *view.View, delegation wire.Delegation) error {
	source := p.regionOf(wire.Descriptor{ID: delegation.Source, Size: delegation.Into.Len, Readable: true, Mappable: delegation.Mappable})
	by := to.Extents[0].Region.Importer
	c, err := p.chart(ctx, source, nil, by)
	if err != nil {
		return err
	}
	return p.scratch.borrow(ctx, by, func(buffer *region.Region) error {
		private := &view.View{Extents: []list.Extent{{Region: buffer, Len: source.Size}}}
		if err := (atlas{source: c}).carry(private, []list.Extent{{Region: source, Len: source.Size}}); err != nil {
			return err
		}
		if err := p.confirmation(source).perform(ctx, 0, nil); err != nil {
			return fmt.Errorf("the source of the write: %w", err)
		}
		if !to.Guards.Acquire() {
			return errShareEnded
		}
		defer to.Guards.Release()
		return staging.DeviceCopy(to.Extents, private.Extents, false)
	})
}
