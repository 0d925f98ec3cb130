package plan

import (
	"math/bits"
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file finds the NICs that are nearest to the two sides of a copy.

// samples is how many of a list's bytes are looked at, if they are not all near the same NICs.
const samples = 128

// findNICs is for a plan that lacks NoRMA.
func (p *Plan) findNICs() {
	local, remote := p.KeyedSides()
	p.NearHere, p.NearThere, p.Keyed = nearest(local), nearest(remote), ^wire.RailSet(0)
	for _, r := range remote.Regions() {
		if r.Size > 0 {
			p.Keyed &= r.ShareKeys.Rails
		}
	}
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

// nearest returns the NICs that are nearest to any sizeable part of a list.
func nearest(l *list.List) (near wire.RailSet) {
	if l.Size() == 0 {
		return 0
	}
	near = nearestAt(l, 0)
	differs := func(r *region.Region) bool {
		return r.Size > 0 && (nearestIn(r, 0) != near || (r.ShareKeys != nil && r.ShareKeys.NearEach != nil))
	}
	if !slices.ContainsFunc(l.Regions(), differs) {
		return near
	}
	// Multiples of the golden ratio cover the list evenly, and fall in step with no stride.
	const golden = 0x9e3779b97f4a7c15
	near = 0
	for i := range uint64(samples) {
		off, _ := bits.Mul64((i+1)*golden, uint64(l.Size()))
		near |= nearestAt(l, int64(off))
	}
	return near
}

func nearestAt(l *list.List, off int64) wire.RailSet {
	e := l.ExtentAt(off, 1)
	return nearestIn(e.Region, e.Off)
}

func nearestIn(r *region.Region, off int64) wire.RailSet {
	if r.ShareKeys != nil {
		return r.ShareKeys.NearAt(off)
	}
	return r.Registration.Near
}
