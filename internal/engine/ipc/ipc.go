// Package ipc copies from a mapping of another process's memory, on the host or on a GPU.
//
// The destination's owner makes the copy, so nobody writes through a mapping, and a write is delegated. A mapping
// outlives its share, so what has been copied counts only once the owner has confirmed that the share is still open.
//
// An error that only rules a mapping out is [wire.ErrUnmapped]. The lanes then make the copy, and find out if the share
// has ended.
package ipc

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/engine/local"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

var errSourceHidden = errs.New(wire.ErrUnmapped, "the source of the write is in no Mappable share")

// confirmEvery bounds how much of a long read of host memory is copied from a share that has ended.
const confirmEvery = 512 << 20

// The extents of a delegated write must fit in its frame's head.
var writeLimit = plan.StepLimit{Bytes: wire.MaxMappedWrite, Extents: wire.MaxExtents}

// A Peer is the other process, over the lanes.
type Peer interface {
	// Layout returns where the bytes of one of its shares lie.
	Layout(ctx context.Context, remote *region.Region) (*wire.Layout, error)
	// Confirmation returns a call that succeeds if its shares are still open, and so were during all that came before.
	Confirmation(remotes ...*region.Region) func(context.Context) error
	// MayMap reports whether each region of a local list is in an open share that opts in to mapping.
	MayMap(*list.List) bool
	// Delegate shares src, and has the peer copy it to where the delegation says.
	Delegate(ctx context.Context, d wire.Delegation, src *list.List) error
}

// A mover carries out a plan of the kind [plan.IPC].
type mover struct {
	plan     *plan.Plan
	mappings *Mappings
	onGPU    bool

	// These are for a read.
	confirm func(context.Context) error
	memcpy  local.Memcpy
}

// NewMover returns the mover for a plan of the kind [plan.IPC].
func (ms *Mappings) NewMover(p *plan.Plan) plan.Mover {
	m := &mover{plan: p, mappings: ms}
	_, m.onGPU = p.Importer.(region.DeviceImporter)
	if p.Direction == plan.Read {
		m.confirm = ms.peer.Confirmation(p.Src.Regions()...)
	}
	return m
}

func (m *mover) Move(ctx context.Context, t plan.Transfer) error {
	p, peer := m.plan, m.mappings.peer
	if p.Direction == plan.Write && !peer.MayMap(p.Src) {
		return errSourceHidden
	}
	_, remote := p.Sides()
	key := refusalKey{remote.Regions()[0].ShareID, p.Direction, p.Importer}
	if err := m.mappings.refusals.recent(key); err != nil {
		return err
	}
	err := m.move(ctx, t)
	if errors.Is(err, wire.ErrUnmapped) && ctx.Err() == nil {
		m.mappings.refusals.add(key, err)
	}
	return err
}

func (m *mover) move(ctx context.Context, t plan.Transfer) error {
	// A source that closes ends the share that it is delegated by, which the peer would report as revoked.
	ctx, stop := m.plan.Guards().Watch(ctx, view.ErrRegionClosed)
	defer stop()
	switch {
	case m.plan.Direction == plan.Write:
		return guard.CauseOr(ctx, m.write(ctx, t))
	case m.onGPU:
		return guard.CauseOr(ctx, m.readGPU(ctx, t))
	default:
		return guard.CauseOr(ctx, m.readHost(ctx, t))
	}
}

func (m *mover) readGPU(ctx context.Context, t plan.Transfer) error {
	table, err := m.mapSource(ctx)
	if err != nil {
		return err
	}
	if err := (local.Device{Plan: m.plan, Resolve: table.resolve}).Move(ctx, t); err != nil {
		return err
	}
	err = m.confirm(ctx)
	for _, share := range table {
		err = cmp.Or(err, share.checkMapped())
	}
	return err
}

func (m *mover) readHost(ctx context.Context, t plan.Transfer) error {
	if m.memcpy.Plan == nil {
		table, err := m.mapSource(ctx)
		if err != nil {
			return err
		}
		m.memcpy.Plan, m.memcpy.Resolve = m.plan, table.resolve
	}
	for start, size := int64(0), m.plan.Src.Size(); start < size; {
		end := start + min(confirmEvery, size-start)
		if err := m.memcpy.MoveRange(t, start, end); err != nil {
			return err
		}
		if err := m.confirm(ctx); err != nil {
			return err
		}
		start = end
	}
	return nil
}

// mapSource keeps host memory mapped beyond the region that it was read by. A pool is often in one short-lived share
// after another, and a page's first touch in a mapping costs more than copying it.
func (m *mover) mapSource(ctx context.Context) (table mappingTable, err error) {
	table = make(mappingTable)
	for _, remote := range m.plan.Src.Regions() {
		var holder *region.Region
		if m.onGPU {
			holder = remote
		}
		table[remote], err = m.mappings.mapShare(ctx, remote, holder, m.plan.Importer)
		if err != nil {
			return nil, err
		}
	}
	return table, nil
}

func (m *mover) write(ctx context.Context, t plan.Transfer) error {
	p, peer := m.plan, m.mappings.peer
	return parallel.Each(ctx, plan.Width, writeLimit.Steps(p.Dst, p.Src), func(ctx context.Context, r list.ByteRange) error {
		d := wire.Delegation{Into: wire.Extent{Len: r.Len}}
		for _, e := range p.Dst.AppendExtents(nil, r.Off, r.Len) {
			if e.Region.Guard.Closing() {
				return view.ErrRegionClosed
			}
			d.Scatter = append(d.Scatter, wire.Extent{Share: e.Region.ShareID, Off: e.Off, Len: e.Len})
		}
		err := peer.Delegate(ctx, d, p.Src.Cut(r))
		if err == nil {
			t.Advance(r.Len)
		}
		return err
	})
}

// ServeWrite is the owner's part in the peer's write to GPU memory. The source may be in use again by the time that it
// is read, so its bytes wait in a buffer until the writer has confirmed them. The view's guards are held only for the
// copy out of that, and never while waiting for the writer. It returns errClosing if one of them is closing.
func (ms *Mappings) ServeWrite(ctx context.Context, to *view.View, source *region.Region, errClosing error) error {
	by := to.Extents[0].Region.Importer
	share, err := ms.mapShare(ctx, source, nil, by)
	if err != nil {
		return err
	}
	var from view.View
	if err := share.add(&from, 0, source.Size); err != nil {
		return err
	}
	return ms.scratch.with(ctx, by, func(buffer *region.Region) error {
		private := &view.View{Extents: []list.Extent{{Region: buffer, Len: source.Size}}}
		if err := local.FromMapping(private, from.Extents); err != nil {
			return err
		}
		if err := ms.peer.Confirmation(source)(ctx); err != nil {
			return fmt.Errorf("the source of the write: %w", err)
		}
		if err := share.checkMapped(); err != nil {
			return err
		}
		return local.DeviceCopy(to, private, false, errClosing)
	})
}
