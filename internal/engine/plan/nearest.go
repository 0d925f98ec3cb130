package plan

import (
	"fmt"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file finds the NICs that are nearest to the two sides of a copy, and splits one whose bytes differ in that.

const (
	// splitFrom is the size from which splitting saves more than its goroutines cost.
	splitFrom = 32 << 10
	// extentsAtOnce bounds the memory that looking through a list takes.
	extentsAtOnce = 1024
)

var errSpansNICs = fmt.Errorf("the bytes are near different NICs, and the copy is under %d bytes or was to use a mapping", splitFrom)

// nearNICs are each agent's that are nearest to some bytes.
type nearNICs struct{ here, there wire.RailSet }

// findNICs is for a plan of the kind Lanes or IPC that lacks NoRMA.
func (p *Plan) findNICs() {
	if p.Src.Size() == 0 {
		return
	}
	local, remote := p.KeyedSides()
	if here, there := nearestToAll(local), nearestToAll(remote); here != 0 && there != 0 {
		p.use(nearNICs{here, there})
		return
	}
	switch order, ranges := divide(stretchesOf(local), stretchesOf(remote)); {
	case len(order) == 1:
		p.use(order[0])
	case p.Kind != Lanes || p.Src.Size() < splitFrom:
		p.NoRMA = errSpansNICs
	default:
		whole := *p
		for _, near := range order {
			p.Parts = append(p.Parts, whole.part(near, ranges[near]))
		}
		p.Kind, p.MayWait = Split, true
	}
}

func (p *Plan) use(near nearNICs) {
	p.NearHere, p.NearThere, p.Keyed = near.here, near.there, ^wire.RailSet(0)
	_, remote := p.KeyedSides()
	for _, r := range remote.Regions() {
		if r.Size > 0 {
			p.Keyed &= r.ShareKeys.Rails
		}
	}
}

func (p *Plan) part(near nearNICs, ranges []list.ByteRange) Plan {
	part := *p
	part.Dst, part.Src = p.Dst.Cut(ranges...), p.Src.Cut(ranges...)
	if p.KeyedSrc != nil {
		part.KeyedSrc = p.KeyedSrc.Cut(ranges...)
	}
	part.use(near)
	return part
}

// Registered returns the agent's NICs that reach all the local memory now, and those that have refused some of it.
func (p *Plan) Registered() (all, refused wire.RailSet) {
	local, _ := p.Sides()
	all = ^all
	for _, r := range local.Regions() {
		if r.Size > 0 {
			tried := r.Registration.Tried() // first, or a NIC that has just taken it would seem to have refused
			rails := r.Registration.Rails()
			all, refused = all&rails, refused|tried&^rails
		}
	}
	return all, refused
}

// nearestToAll returns the NICs that are nearest to every byte of a list's regions, or none if those differ.
func nearestToAll(l *list.List) (all wire.RailSet) {
	for _, r := range l.Regions() {
		if r.Size == 0 {
			continue
		}
		near, end := nearestAt(r, 0)
		if end < r.Size || (all != 0 && near != all) {
			return 0
		}
		all = near
	}
	return all
}

// nearestAt returns the NICs that are nearest to a region's bytes from off to end.
func nearestAt(r *region.Region, off int64) (near wire.RailSet, end int64) {
	if r.ShareKeys != nil {
		return r.ShareKeys.NearAt(off)
	}
	return r.Registration.Near, r.Size
}

// A stretch is consecutive bytes of a list that have the same nearest NICs.
type stretch struct {
	size int64
	near wire.RailSet
}

func stretchesOf(l *list.List) (stretches []stretch) {
	if near := nearestToAll(l); near != 0 {
		return []stretch{{l.Size(), near}}
	}
	var extents []list.Extent
	for off := int64(0); off < l.Size(); {
		n := l.Fit(off, l.Size()-off, extentsAtOnce)
		extents, off = l.AppendExtents(extents[:0], off, n), off+n
		for _, e := range extents {
			for e.Len > 0 {
				near, end := nearestAt(e.Region, e.Off)
				size := min(e.Len, end-e.Off)
				if len(stretches) == 0 || stretches[len(stretches)-1].near != near {
					stretches = append(stretches, stretch{near: near})
				}
				stretches[len(stretches)-1].size += size
				e.Off, e.Len = e.Off+size, e.Len-size
			}
		}
	}
	return stretches
}

// divide groups a copy's bytes by the NICs at their two ends. It uses the stretches up.
func divide(here, there []stretch) (order []nearNICs, ranges map[nearNICs][]list.ByteRange) {
	ranges = make(map[nearNICs][]list.ByteRange)
	for off := int64(0); len(here) > 0; {
		near, size := nearNICs{here[0].near, there[0].near}, min(here[0].size, there[0].size)
		if ranges[near] == nil {
			order = append(order, near)
		}
		ranges[near] = append(ranges[near], list.ByteRange{Off: off, Len: size})
		here, there, off = skip(here, size), skip(there, size), off+size
	}
	return order, ranges
}

func skip(stretches []stretch, size int64) []stretch {
	stretches[0].size -= size
	if stretches[0].size == 0 {
		return stretches[1:]
	}
	return stretches
}
