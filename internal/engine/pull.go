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

// maxPulls is how many an agent asks of one peer at once. It leaves tags for the reads that they cause.
const maxPulls = 16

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

func (r *Request) havePulled(ctx context.Context, l leg) error {
	return r.lendFor(ctx, wire.Pull{Into: wire.Extent{Share: l.whole.Region.ShareKey, Off: l.whole.Off, Len: l.whole.Len}}, l.src)
}

// lendFor shares the source of a pull for as long as the peer works on it.
func (r *Request) lendFor(ctx context.Context, pull wire.Pull, src *list.List) error {
	p := r.peer
	select {
	case p.pulls <- struct{}{}:
		defer func() { <-p.pulls }()
	case <-ctx.Done():
		return ctx.Err()
	}
	lent, err := r.agent.Share(src, ShareOptions{Readable: true, Mappable: pull.Scatter != nil, inner: true})
	if err != nil {
		return err
	}
	defer lent.Close()
	if lent.unmapped != nil {
		return lent.unmapped
	}

	pull.Source, pull.SourceStaged, pull.Mappable = lent.grant.Key, lent.grant.Staged, lent.grant.Mappable
	if _, err := p.ask(ctx, wire.OpPull, pull.Append(nil)); err != nil {
		if own := lent.loadFailure.Load(); own != nil {
			return *own // of which the owner's error is an echo
		}
		return err
	}
	r.addLanded(pull.Into.Len)
	return nil
}

// causeOr returns why ctx has ended, of which err is then a consequence, or else err.
func causeOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (l *lane) beginPull(tag uint8, rest []byte) error {
	pull, err := wire.ParsePull(rest)
	if err != nil {
		return err
	}
	l.answers[tag].errand = errand{wire.OpWrite, pull.Into.Len}
	if pull.Scatter != nil {
		l.beginMappedPull(tag, pull)
		return nil
	}
	ctx, s := l.contextOf(tag), l.findShare(pull.Into.Share)
	l.link.workers.Go(func() { l.replyLater(tag, l.pull(ctx, s, pull)) })
	return nil
}

func (l *lane) pull(ctx context.Context, s *Share, pull wire.Pull) error {
	if err := s.allows(true); err != nil {
		return err
	}
	if !s.holds(pull.Into) {
		return s.outside(pull.Into)
	}
	if !s.grant.Objects {
		return errs.New(errs.ErrDenied, "the share has no objects, so it takes plain writes")
	}
	if !s.guard.Acquire() {
		return errShareEnded
	}
	defer s.guard.Release()
	ctx, stop := guard.Set{&s.guard}.Watch(ctx, errShareEnded)
	defer stop()

	source := l.peer.regionOf(wire.Grant{Key: pull.Source, Size: pull.Into.Len, Readable: true, Staged: pull.SourceStaged})
	dst := s.list // which may have objects of no bytes
	if pull.Into.Len < dst.Size() {
		dst = dst.Cut(list.Span{Off: pull.Into.Off, Len: pull.Into.Len})
	}
	err := s.agent.copyWithin(ctx, dst, list.Range(source, 0, source.Size))
	if errors.Is(err, errRegionClosed) { // a region is barred just before its shares
		return errShareEnded
	}
	return causeOr(ctx, err)
}
