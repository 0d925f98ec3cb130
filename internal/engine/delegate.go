package engine

import (
	"context"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is the owner's side of a delegated write. An upload needs to know where a write ends, and an owner keeps no
// state for a peer's transfers. So the writer shares its source, and the owner makes the copy as its own. A write to
// mapped GPU memory is delegated too, so that nobody writes through a mapping.

func (l *lane) beginDelegated(id uint8, rest []byte) error {
	delegation, err := wire.ParseDelegation(rest)
	if err != nil {
		return err
	}
	l.answers[id].op = servedOp{wire.OpWrite, delegation.Into.Len}
	if delegation.Scatter != nil {
		l.beginMappedWrite(id, delegation)
		return nil
	}
	ctx, s := l.contextOf(id), l.findShare(delegation.Into.Share)
	l.link.workers.Go(func() { l.replyLater(id, l.serveDelegated(ctx, s, delegation)) })
	return nil
}

func (l *lane) serveDelegated(ctx context.Context, s *Share, delegation wire.Delegation) error {
	if err := s.allows(true); err != nil {
		return err
	}
	if !s.holds(delegation.Into) {
		return s.outside(delegation.Into)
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

	source := l.peer.regionOf(wire.Descriptor{ID: delegation.Source, Size: delegation.Into.Len, Readable: true, Staged: delegation.SourceStaged})
	dst := s.list // which may have objects of no bytes
	if delegation.Into.Len < dst.Size() {
		dst = dst.Cut(list.ByteRange{Off: delegation.Into.Off, Len: delegation.Into.Len})
	}
	err := s.agent.copyInner(ctx, dst, list.Range(source, 0, source.Size))
	if errors.Is(err, errRegionClosed) { // a region is barred just before its shares
		return errShareEnded
	}
	return guard.CauseOr(ctx, err)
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
			source := l.peer.regionOf(wire.Descriptor{ID: delegation.Source, Size: delegation.Into.Len, Readable: true, Mappable: delegation.Mappable})
			err = l.peer.mappings.ServeWrite(ctx, to, source, errShareEnded)
		}
		l.replyLater(id, err)
	})
}
