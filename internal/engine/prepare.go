package engine

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/ferry-xfer/ferry/internal/base/mapref"
	"github.com/ferry-xfer/ferry/internal/engine/local"
	"github.com/ferry-xfer/ferry/internal/engine/pipeline"
	"github.com/ferry-xfer/ferry/internal/engine/plan"
	"github.com/ferry-xfer/ferry/internal/engine/pull"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// newMover is where each kind of plan gets its mover. The lanes need none.
func (r *Request) newMover() plan.Mover {
	switch p := &r.plan; p.Kind {
	case plan.Memcpy:
		return &local.Memcpy{Plan: p}
	case plan.Device:
		return local.Device{Plan: p}
	case plan.GPUDirect:
		return local.GPUDirect{Plan: p}
	case plan.Pipeline:
		m := &pipeline.Mover{Plan: p, ForPeer: r.nested} // the only nested uploads are delegated writes
		if r.peer != nil {
			m.Peer = remote{r.peer}
		}
		return m
	case plan.IPC:
		return r.peer.mappings.NewMover(p)
	case plan.Split:
		return r.peer.newSplit(p.Parts)
	case plan.Pull:
		return pull.Mover{Plan: p, Peer: remote{r.peer}}
	default:
		return nil
	}
}

// Prepare checks a copy, and returns the request that carries it out.
func (a *Agent) Prepare(dst, src *list.List) (*Request, error) {
	r, err := a.newCopy(dst, src, false)
	if err != nil {
		return nil, err
	}
	r.lockPeer()
	defer r.unlockPeer()
	if err := r.checkUsable(); err != nil {
		return nil, err
	}
	return r, nil
}

// Copy carries out one copy, with the caller doing the work where it can.
func (a *Agent) Copy(ctx context.Context, dst, src *list.List, notification []byte) error {
	return a.CopyAfter(ctx, nil, dst, src, notification)
}

// CopyAfter is Copy with a gate, which may be nil.
func (a *Agent) CopyAfter(ctx context.Context, gate Gate, dst, src *list.List, notification []byte) error {
	r, err := a.newCopy(dst, src, false)
	if err != nil {
		return fmt.Errorf("copy: %w", err)
	}
	if err := r.performAfter(ctx, gate, ApplicationChannel, notification); err != nil {
		return fmt.Errorf("%v: %w", r, err)
	}
	return nil
}

// copyNested makes a copy that is part of another. It is not counted, does not go by IPC, and its failure is not
// reported to the peer.
func (a *Agent) copyNested(ctx context.Context, dst, src *list.List) error {
	r, err := a.newCopy(dst, src, true)
	if err != nil {
		return err
	}
	return r.perform(ctx, 0, nil)
}

func (a *Agent) newCopy(dst, src *list.List, nested bool) (*Request, error) {
	env := plan.Env{Agent: a, MaxPieces: a.config.Limits.Pieces, MaxObjectRanges: a.config.Limits.ObjectRanges, HasNICs: a.regTable.HasNICs()}
	if !nested {
		env.Process = mapref.Here
	}
	p, err := plan.Make(dst, src, env)
	if err != nil {
		return nil, err
	}
	r := &Request{agent: a, plan: p, kind: kind(p.Direction), size: src.Size(), nested: nested}
	if p.Peer != nil {
		r.peer = p.Peer.(*Peer)
	} else {
		r.shard = uint8(rand.Uint32())
	}
	r.mover = r.newMover()
	return r, nil
}

// listOf returns a list of private memory.
func (a *Agent) listOf(memory []byte) *list.List {
	return list.Range(a.hostRegion(memory), 0, int64(len(memory)))
}

func checkOpen(l *list.List) error {
	for _, r := range l.Regions() {
		if r.Guard.Closing() {
			return errRegionClosed
		}
		if err := r.CheckConditions(); err != nil {
			return err
		}
	}
	return nil
}

// maxDelegations is how many an agent asks of one peer at once. It leaves slots for the reads that they cause.
const maxDelegations = 16

// A remote is a peer as movers see it: a [pipeline.Peer], an [ipc.Peer] and a [pull.Peer].
type remote struct{ peer *Peer }

func (m remote) Read(ctx context.Context, into []byte, src *list.List) error {
	return m.peer.agent.copyNested(ctx, m.peer.agent.listOf(into), src)
}

func (m remote) Write(ctx context.Context, dst *list.List, from []byte) error {
	return m.peer.agent.copyNested(ctx, dst, m.peer.agent.listOf(from))
}

// Delegate shares the source for as long as the peer works on it.
func (m remote) Delegate(ctx context.Context, d wire.Delegation, src *list.List) error {
	p := m.peer
	if !p.delegations.acquire(ctx.Done()) {
		return ctx.Err()
	}
	defer p.delegations.release()
	source, err := p.agent.Share(src, ShareOptions{Readable: true, Mappable: d.Scatter != nil, nested: true})
	if err != nil {
		return err
	}
	defer source.Close()
	if source.unmapped != nil {
		return source.unmapped
	}

	d.Source, d.SourceStaged, d.Mappable = source.descriptor.ID, source.descriptor.Staged, source.descriptor.Mappable
	_, err = p.query(ctx, wire.OpDelegate, d.Append(nil))
	if own := source.loadFailure.Load(); err != nil && own != nil {
		return *own // which the owner's error only repeats
	}
	return err
}

func (m remote) MayMap(l *list.List) bool { return m.peer.agent.offersMappings(l) }

func (m remote) Layout(ctx context.Context, share *region.Region) (*wire.Layout, error) {
	if layout := share.ShareLayout.Load(); layout != nil {
		return layout, nil
	}
	encoded := make([]byte, share.ShareMappable.LayoutSize)
	if err := m.Read(ctx, encoded, m.pastTheEnd(share, share.ShareMappable.LayoutSize)); err != nil {
		return nil, err
	}
	layout, err := wire.ParseLayout(encoded, share.Size)
	if err != nil {
		m.peer.end(err)
		return nil, err
	}
	share.ShareLayout.Store(layout)
	return layout, nil
}

// Confirmation reads the first byte of each share's layout, in a frame, so that the owner checks the share.
func (m remote) Confirmation(shares ...*region.Region) func(context.Context) error {
	var firstBytes []*list.List
	for _, share := range shares {
		firstBytes = append(firstBytes, m.pastTheEnd(share, 1))
	}
	return m.readAgain(list.Concat(firstBytes))
}

// readAgain returns a call that reads src in frames, and drops the bytes.
func (m remote) readAgain(src *list.List) func(context.Context) error {
	r := m.peer.newRequest(kindRead)
	r.plan = plan.Plan{Direction: plan.Read, Dst: m.peer.agent.listOf(make([]byte, src.Size())), Src: src, NoRMA: plan.ErrStaged}
	r.size, r.nested = src.Size(), true
	return func(ctx context.Context) error { return r.perform(ctx, 0, nil) }
}

// pastTheEnd returns the first n bytes of a share's layout.
func (m remote) pastTheEnd(share *region.Region, n int64) *list.List {
	return list.Range(m.peer.regionOf(wire.Descriptor{ID: share.ShareID, Size: share.Size + n, Readable: true}), share.Size, n)
}
