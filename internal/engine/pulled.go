package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file is what the lanes do for a [pull.Mover], and the owner's part in a pulled write.

// maxKnownRegions bounds a regionCache, since a peer does not say when it closes a region.
const maxKnownRegions = 1 << 12

var errWriteAbandoned = errors.New("a write that the peer was reading has been abandoned")

// A regionCache has a peer's exposed regions, so that their keys are parsed and imported once for all their shares.
type regionCache struct {
	mu   sync.Mutex
	byID map[uint64]*region.Region
}

func (p *Peer) exposedRegion(entry wire.ExposedRegion) (*region.Region, error) {
	c := &p.exposed
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.byID[entry.ID()]; r != nil {
		return r, nil
	}
	d, err := entry.Parse()
	if err != nil {
		return nil, err
	}
	if c.byID == nil || len(c.byID) == maxKnownRegions {
		for _, r := range c.byID {
			releaseImportedKeys(r)
		}
		c.byID = make(map[uint64]*region.Region)
	}
	c.byID[d.ID] = p.regionOf(d)
	return c.byID[d.ID], nil
}

func (p *Peer) parseExposedLayout(encoded []byte, size int64) (*list.List, error) {
	entries, runs, err := wire.ParseExposedRegions(encoded, list.MaxEncodedRegions)
	if err != nil {
		return nil, err
	}
	regions := make([]*region.Region, len(entries))
	for i, entry := range entries {
		regions[i], err = p.exposedRegion(entry)
		if err != nil {
			return nil, err
		}
	}
	switch layout, err := list.Decode(runs, regions); {
	case err != nil:
		return nil, wire.Violation("in a layout, %s", err.Error())
	case layout.Size() != size:
		return nil, wire.Violation("a layout of %d bytes for a share of %d", layout.Size(), size)
	default:
		return layout, nil
	}
}

func (m remote) HasRMA() bool {
	m.peer.mu.Lock()
	defer m.peer.mu.Unlock()
	return m.peer.attrs.RMA
}

// ExposedLayout reads the layout once. That shows the share to be open too, and so validates the keys in it.
func (m remote) ExposedLayout(ctx context.Context, share *region.Region) (*list.List, error) {
	if layout, known := share.ShareExposedLayout.Load().(*list.List); known {
		return layout, nil
	}
	encoded, epoch := make([]byte, share.ShareExposed), m.peer.epoch.Load()
	if err := m.Read(ctx, encoded, m.exposedLayoutBytes(share, share.ShareExposed)); err != nil {
		return nil, err
	}
	layout, err := m.peer.parseExposedLayout(encoded, share.Size)
	if err != nil {
		m.peer.end(err)
		return nil, err
	}
	share.KeysValidated.Store(epoch)
	share.ShareExposedLayout.Store(layout)
	return layout, nil
}

// exposedLayoutBytes returns the first n, which follow the layout of any mappings.
func (m remote) exposedLayoutBytes(share *region.Region, n int64) *list.List {
	skip := share.ShareMappable.LayoutSize
	return m.pastTheEnd(share, skip+n).Cut(list.ByteRange{Off: skip, Len: n})
}

// Confirm reads the first byte of each share's layout, so that the owner checks the share.
func (m remote) Confirm(ctx context.Context, shares []*region.Region) error {
	firstBytes := make([]*list.List, len(shares))
	for i, share := range shares {
		firstBytes[i] = m.exposedLayoutBytes(share, 1)
	}
	return m.readAgain(list.Concat(firstBytes))(ctx)
}

func (m remote) ReadStep(ctx context.Context, dst, src, keyed *list.List) (fallback, err error) {
	r := m.peer.newRequest(kindRead)
	r.size, r.nested = src.Size(), true
	r.plan, err = plan.MakeStep(dst, src, keyed, m.peer.agent)
	if err == nil {
		r.mover = r.newMover()
		err = r.perform(ctx, 0, nil)
	}
	return r.Fallback(), err
}

// WriteStep shares the source for as long as the peer works on it.
func (m remote) WriteStep(ctx context.Context, into []wire.Extent, src *list.List) (fallback, err error) {
	p := m.peer
	if !p.delegations.acquire(ctx.Done()) {
		return nil, ctx.Err()
	}
	defer p.delegations.release()
	source, err := p.agent.Share(src, ShareOptions{Readable: true, nested: true, pulled: true})
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if source.descriptor.Exposed == 0 {
		if slices.ContainsFunc(src.Regions(), isRemapped) {
			return nil, region.ErrRemapped
		}
		return nil, plan.ErrLongLayout
	}

	d := wire.Delegation{
		Into: wire.Extent{Len: src.Size()}, Scatter: into,
		Source: source.descriptor.ID, SourceStaged: source.descriptor.Staged, Exposed: source.descriptor.Exposed,
	}
	q := &query{op: wire.OpDelegate, rest: d.Append(nil)}
	err = p.ask(ctx, q)
	if !q.answered {
		source.withdrawFrom(p)
	}
	if own := source.loadFailure.Load(); err != nil && own != nil {
		return nil, *own // which the owner's error only repeats
	}
	if len(q.answer) > 0 {
		fallback = wire.ParseFailure(wire.StatusFailed, string(q.answer))
	}
	return fallback, err
}

// withdrawFrom stops a peer's NICs from reading a share, without its help. The reset drops the reads that they have begun.
// They begin no others until a frame has shown the share to be open, and it is closed first.
func (s *Share) withdrawFrom(p *Peer) {
	s.Close()
	if s.requested.Load() {
		(*keyHolder)(p).ResetQueues(errWriteAbandoned)
	}
}

// beginPulled takes a write that this agent is to read from the writer's exposed regions.
func (r *responder) beginPulled(ctx context.Context, id uint16, into []wire.Extent, source *region.Region) {
	dst, guards, err := r.resolvePulled(into)
	if err != nil {
		r.reply(id, err)
		return
	}
	l := r.lane
	l.link.workers.Go(func() {
		fallback, err := remote{l.peer}.pullInto(ctx, dst, guards, source)
		if errors.Is(err, errs.ErrPeerLost) || errors.Is(err, errs.ErrClosed) { // the session's end answers the writer
			return
		}
		l.out.later(func() {
			if fallback != nil {
				_, why := wire.EncodeFailure(fallback)
				r.slot(id).result = []byte(why)
			}
			r.reply(id, err)
		})
	})
}

// resolvePulled returns what a peer's extents stand for, and the guards of their shares.
func (r *responder) resolvePulled(into []wire.Extent) (*list.List, guard.Set, error) {
	var parts []*list.List
	var guards guard.Set
	for _, e := range into {
		s := r.findShare(e.Share)
		switch err := s.allows(true); {
		case err != nil:
			return nil, nil, err
		case !s.holds(e):
			return nil, nil, s.outside(e)
		case !s.descriptor.Pulls:
			return nil, nil, errs.New(errs.ErrDenied, "NICs cannot fill the share, so it takes plain writes")
		}
		guards.Add(&s.guard)
		parts = append(parts, s.list.Cut(list.ByteRange{Off: e.Off, Len: e.Len}))
	}
	return list.Concat(parts), guards, nil
}

// pullInto holds the guards until the NICs have given dst back, which they must once one is closing. It needs no
// confirmation: a writer that has withdrawn its source has failed the write already.
func (m remote) pullInto(ctx context.Context, dst *list.List, guards guard.Set, source *region.Region) (fallback, err error) {
	keyed, err := m.ExposedLayout(ctx, source)
	if err != nil {
		return nil, fmt.Errorf("the source of the write: %w", err)
	}
	if !guards.Acquire() {
		return nil, errShareEnded
	}
	defer guards.Release()
	ctx, stop := guards.Watch(ctx, errShareEnded)
	defer stop()
	fallback, err = m.ReadStep(ctx, dst, list.Range(source, 0, source.Size), keyed)
	if errors.Is(err, errRegionClosed) { // a region starts to close just before its shares
		return nil, errShareEnded
	}
	return fallback, guard.CauseOr(ctx, err)
}
