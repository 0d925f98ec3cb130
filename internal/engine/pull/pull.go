// Package pull copies from exposed regions by RDMA reads, so that a share needs no remote keys of its own.
//
// Only the destination's NICs write to its memory, under its own guards, and a write is delegated. The keys of an
// exposed region outlive its shares. So a read counts only once the owner has confirmed that its share is still open.
package pull

import (
	"context"
	"iter"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// width is how many steps move at once, which keeps the NICs busy during each one's round trips.
	width = 4
	// Steps start short, so that the NICs start soon, and grow, so that their own cost is small.
	minStep, maxStep = 4 << 20, wire.MaxPulledWrite
	// stepPieces keeps the layout of a write's step within wire.MaxPulledLayout.
	stepPieces = 8192
	// layoutsAtOnce is how many of a copy's layouts are fetched together.
	layoutsAtOnce = 16
)

// A Peer is the other agent, over the lanes. A fallback is why some bytes went as frames, or nil.
type Peer interface {
	// HasRMA reports whether its link is over NICs.
	HasRMA() bool
	// ExposedLayout returns a share's bytes as a list of regions with keys.
	ExposedLayout(ctx context.Context, share *region.Region) (*list.List, error)
	// ReadStep carries out a [plan.MakeStep].
	ReadStep(ctx context.Context, dst, src, keyed *list.List) (fallback, err error)
	// Confirm succeeds if its exposed shares are still open, and so were during all that came before.
	Confirm(ctx context.Context, shares []*region.Region) error
	// WriteStep has the peer read src into extents of its shares. Once it returns, the peer's NICs read src no more.
	WriteStep(ctx context.Context, into []wire.Extent, src *list.List) (fallback, err error)
}

// A Mover carries out a plan of the kind [plan.Pull].
type Mover struct {
	Plan *plan.Plan
	Peer Peer
}

// Move implements [plan.Mover].
func (m Mover) Move(ctx context.Context, t plan.Transfer) error {
	if !m.Peer.HasRMA() {
		return plan.ErrNoRMALink
	}
	// A source that closes ends the share that it is delegated by, which the peer would report as revoked.
	ctx, stop := m.Plan.Guards().Watch(ctx, view.ErrRegionClosed)
	defer stop()
	moveStep := m.write
	if m.Plan.Direction == plan.Read {
		moveStep = m.read
		if err := m.fetchLayouts(ctx); err != nil {
			return guard.CauseOr(ctx, err)
		}
	}
	return guard.CauseOr(ctx, parallel.Each(ctx, width, m.steps(), func(ctx context.Context, step list.ByteRange) error {
		fallback, err := moveStep(ctx, step)
		if fallback != nil {
			t.FellBack(fallback)
		}
		if err == nil {
			t.Advance(step.Len)
		}
		return err
	}))
}

// steps bounds how much is read from a share that has ended. A write's extents must fit in its frame's head too.
func (m Mover) steps() iter.Seq[list.ByteRange] {
	p := m.Plan
	return func(yield func(list.ByteRange) bool) {
		for step := (list.ByteRange{}); step.Off < p.Src.Size(); step.Off += step.Len {
			step.Len = p.Src.Fit(step.Off, min(max(step.Off/2, minStep), maxStep), stepPieces)
			if p.Direction == plan.Write {
				step.Len = p.Dst.Fit(step.Off, step.Len, wire.MaxExtents)
			}
			if !yield(step) {
				return
			}
		}
	}
}

func exposedShares(l *list.List) []*region.Region {
	return slices.DeleteFunc(slices.Clone(l.Regions()), func(r *region.Region) bool { return r.ShareExposed == 0 })
}

func (m Mover) fetchLayouts(ctx context.Context) error {
	return parallel.Each(ctx, layoutsAtOnce, slices.Values(exposedShares(m.Plan.Src)), func(ctx context.Context, share *region.Region) error {
		_, err := m.Peer.ExposedLayout(ctx, share)
		return err
	})
}

func (m Mover) read(ctx context.Context, step list.ByteRange) (fallback, err error) {
	src := m.Plan.Src.Cut(step)
	keyed, err := m.locate(ctx, src)
	if err != nil {
		return nil, err
	}
	fallback, err = m.Peer.ReadStep(ctx, m.Plan.Dst.Cut(step), src, keyed)
	if shares := exposedShares(src); err == nil && len(shares) > 0 {
		err = m.Peer.Confirm(ctx, shares)
	}
	return fallback, err
}

// locate returns the bytes of remote shares as they lie in regions with keys. A share that is not exposed has its own.
func (m Mover) locate(ctx context.Context, src *list.List) (*list.List, error) {
	var parts []*list.List
	extents := src.AppendExtents(nil, 0, src.Size())
	ranges := make([]list.ByteRange, 0, len(extents))
	for i, e := range extents {
		ranges = append(ranges, list.ByteRange{Off: e.Off, Len: e.Len})
		if i+1 < len(extents) && extents[i+1].Region == e.Region {
			continue
		}
		layout := list.Range(e.Region, 0, e.Region.Size)
		if e.Region.ShareExposed > 0 {
			var err error
			layout, err = m.Peer.ExposedLayout(ctx, e.Region)
			if err != nil {
				return nil, err
			}
		}
		parts, ranges = append(parts, layout.Cut(ranges...)), ranges[:0]
	}
	if len(parts) == 1 {
		return parts[0], nil
	}
	return list.Concat(parts), nil
}

func (m Mover) write(ctx context.Context, step list.ByteRange) (fallback, err error) {
	var into []wire.Extent
	for _, e := range m.Plan.Dst.AppendExtents(nil, step.Off, step.Len) {
		into = append(into, wire.Extent{Share: e.Region.ShareID, Off: e.Off, Len: e.Len})
	}
	return m.Peer.WriteStep(ctx, into, m.Plan.Src.Cut(step))
}
