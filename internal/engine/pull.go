package engine

import (
	"context"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file writes a peer's objects. An upload needs to know where a write ends, and an owner keeps no
// state for a peer's runs. So the writer lends its source, and the owner makes the copy as its own.

// maxDelegations is how many an agent asks of one peer at once. It leaves tags for the reads that they cause.
const maxDelegations = 16

// checkWholeObjects is for a list that peers may write, since a write to part of an object does away with
// the rest.
func (a *Agent) checkWholeObjects(l *list.List) error {
	legs, err := a.split(l, l)
	for _, leg := range legs {
		if w := leg.whole; w.Region != nil && w.Len < w.Region.Size {
			return errs.New(errs.ErrRange, "a write replaces an object, so all %d bytes of one must be shared, not %d", w.Region.Size, w.Len)
		}
	}
	return err
}

func (r *Request) delegateObjects(ctx context.Context, l leg) error {
	return r.delegate(ctx, wire.Delegation{Into: wire.Extent{Share: l.whole.Region.ShareID, Off: l.whole.Off, Len: l.whole.Len}}, l.src)
}

// delegate shares the source of a pull for as long as the peer works on it.
func (r *Request) delegate(ctx context.Context, delegation wire.Delegation, src *list.List) error {
	p := r.peer
	select {
	case p.delegations <- struct{}{}:
		defer func() { <-p.delegations }()
	case <-ctx.Done():
		return ctx.Err()
	}
	lent, err := r.agent.Share(src, ShareOptions{Readable: true, Mappable: delegation.Scatter != nil, inner: true})
	if err != nil {
		return err
	}
	defer lent.Close()
	if lent.unmapped != nil {
		return lent.unmapped
	}

	delegation.Source, delegation.SourceStaged, delegation.Mappable = lent.descriptor.ID, lent.descriptor.Staged, lent.descriptor.Mappable
	if _, err := p.ask(ctx, wire.OpDelegate, delegation.Append(nil)); err != nil {
		if own := lent.loadFailure.Load(); own != nil {
			return *own // of which the owner's error is an echo
		}
		return err
	}
	r.advance(delegation.Into.Len)
	return nil
}

// causeOr returns why ctx has ended, of which err is then a consequence, or else err.
func causeOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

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
	err := s.agent.copyWithin(ctx, dst, list.Range(source, 0, source.Size))
	if errors.Is(err, errRegionClosed) { // a region is barred just before its shares
		return errShareEnded
	}
	return causeOr(ctx, err)
}
