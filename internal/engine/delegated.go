package engine

import (
	"context"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the owner's side of delegated writes.

// beginDelegated takes a write that this agent is to make, from a share of the writer's. Objects are written so,
// because an upload needs to know where a write ends. So is mapped GPU memory, so that nobody writes through a mapping.
// And so is a share without keys for writing, if the source is exposed.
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
	if d.Exposed > 0 {
		source.Staged, source.Exposed = d.SourceStaged, d.Exposed
		r.beginPulled(ctx, id, d.Scatter, l.peer.regionOf(source))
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
