package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file finds the bytes of a peer's share in this process's mappings.

// A chart is a remote region as it lies in this process.
type chart struct {
	ranges   []wire.MappedRange
	mappings []*region.Region
}

// An atlas has the chart of each remote region of a copy.
type atlas map[*region.Region]*chart

// chart maps a remote region. An error that only rules that out is wire.ErrUnmapped.
func (p *Peer) chart(ctx context.Context, remote, holder *region.Region, by region.Importer) (*chart, error) {
	layout, err := p.layoutOf(ctx, remote)
	if err != nil {
		return nil, err
	}
	c := &chart{ranges: layout.Ranges}
	for _, ticket := range layout.Mappings {
		// The peer's pings say nothing of its lease's socket, which a forked child or a stranger may have.
		held, err := p.imports.take(ctx, p.agent.config.PeerTimeout, holder, importKey{ticket, by})
		if err != nil {
			return nil, errs.New(wire.ErrUnmapped, "%s", err.Error()) // of no other kind
		}
		c.mappings = append(c.mappings, held.bytes)
	}
	return c, nil
}

func (p *Peer) layoutOf(ctx context.Context, remote *region.Region) (*wire.Layout, error) {
	if layout := remote.ShareLayout.Load(); layout != nil {
		return layout, nil
	}
	encoded := make([]byte, remote.ShareMappable.LayoutSize)
	if err := p.agent.copyWithin(ctx, p.agent.listOf(encoded), p.pastTheEnd(remote, remote.ShareMappable.LayoutSize)); err != nil {
		return nil, err
	}
	layout, err := wire.ParseLayout(encoded, remote.Size)
	if err != nil {
		p.end(err)
		return nil, err
	}
	remote.ShareLayout.Store(layout)
	return layout, nil
}

// pastTheEnd returns the first n bytes of a share's layout.
func (p *Peer) pastTheEnd(remote *region.Region, n int64) *list.List {
	return list.Range(p.regionOf(wire.Descriptor{ID: remote.ShareID, Size: remote.Size + n, Readable: true}), remote.Size, n)
}

// confirmation returns a request that succeeds if the shares are still live, and so were during all that came before.
func (p *Peer) confirmation(remotes ...*region.Region) *Request {
	var firstBytes []*list.List
	for _, remote := range remotes {
		firstBytes = append(firstBytes, p.pastTheEnd(remote, 1))
	}
	r := p.newRequest(kindRead)
	r.dst, r.src, r.size = p.agent.listOf(make([]byte, len(remotes))), list.Concat(firstBytes), int64(len(remotes))
	r.inner, r.noRMA = true, errOwnBuffer
	return r
}

// cover points v at where extents of remote regions lie, under the guards of the mappings.
func (a atlas) cover(v *view.View, remote []list.Extent) error {
	v.Reset()
	var c *chart
	var charted *region.Region
	for _, e := range remote {
		if e.Region != charted {
			c, charted = a[e.Region], e.Region
		}
		if err := c.add(v, e.Off, e.Len); err != nil {
			return err
		}
	}
	return nil
}

func (c *chart) add(v *view.View, off, n int64) error {
	i := 0
	if off >= c.ranges[0].End {
		i, _ = slices.BinarySearchFunc(c.ranges, off+1, func(r wire.MappedRange, end int64) int { return cmp.Compare(r.End, end) })
	}
	for ; n > 0; i++ {
		r, start := &c.ranges[i], int64(0)
		if i > 0 {
			start = c.ranges[i-1].End
		}
		e := list.Extent{Region: c.mappings[r.Mapping], Off: r.Off + off - start, Len: min(n, r.End-off)}
		if e.Off+e.Len > e.Region.Size {
			return wire.Violation("%d bytes at offset %d of a mapping of %d", e.Len, e.Off, e.Region.Size)
		}
		v.Guards.Add(&e.Region.Guard)
		v.Extents, off, n = append(v.Extents, e), off+e.Len, n-e.Len
	}
	return nil
}
