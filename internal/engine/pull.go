package engine

import (
	"context"
	"errors"

	"github.com/ferry-xfer/ferry/internal/errs"
	"github.com/ferry-xfer/ferry/internal/guard"
	"github.com/ferry-xfer/ferry/internal/list"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file writes a peer's objects. An upload needs to know where a write ends, and an owner keeps no
// state for a peer's runs. So the writer lends its source, and the owner makes the copy as its own.

// maxPulls is how many an agent asks of one peer at once. It leaves tags for the reads that they cause.
const maxPulls = 16

func (r *Request) havePulled(ctx context.Context, l leg) error {
	p := r.peer
	select {
	case p.pulls <- struct{}{}:
		defer func() { <-p.pulls }()
	case <-ctx.Done():
		return ctx.Err()
	}
	lent, err := r.agent.Share(l.src, ShareOptions{Readable: true})
	if err != nil {
		return err
	}
	defer lent.Close()
	defer context.AfterFunc(ctx, lent.Close)() // which is how the owner learns that it should stop

	pull := wire.Pull{
		Into:   wire.Extent{Share: l.whole.Region.ShareKey, Off: l.whole.Off, Len: l.whole.Len},
		Source: lent.grant.Key, SourceStaged: lent.grant.Staged,
	}
	if _, err := p.ask(ctx, wire.OpPull, pull.Append(nil)); err != nil {
		return err
	}
	r.addLanded(l.whole.Len)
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
	s := l.findShare(pull.Into.Share)
	l.link.workers.Go(func() { l.replyLater(tag, l.pull(s, pull)) })
	return nil
}

func (l *lane) pull(s *Share, pull wire.Pull) error {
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
	ctx, stop := guard.Set{&s.guard}.Watch(l.link.ctx, errShareEnded)
	defer stop()

	source := l.peer.regionOf(wire.Grant{Key: pull.Source, Size: pull.Into.Len, Readable: true, Staged: pull.SourceStaged})
	err := s.agent.copyWithin(ctx, s.list.Cut(list.Span{Off: pull.Into.Off, Len: pull.Into.Len}), list.Range(source, 0, source.Size))
	if errors.Is(err, errRegionClosed) { // a region is barred just before its shares
		return errShareEnded
	}
	return causeOr(ctx, err)
}
