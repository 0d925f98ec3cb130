package plan

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// This file decides whether a copy whose shares lack keys can be pulled: read by its destination's NICs, with the
// lasting keys of exposed regions.

// pullFrom is the size from which a pull saves more than its extra round trips cost.
const pullFrom = 32 << 10

// Why a copy is not pulled. A mover returns the first two to leave the copy to the lanes.
var (
	ErrNoRMALink  = errors.New("the link has no NICs")
	ErrLongLayout = errors.New("the source has too many pieces or regions to describe")
	errShortPull  = fmt.Errorf("a copy of under %d bytes from exposed regions goes as a frame, which saves round trips", pullFrom)
	errNotExposed = errors.New("the peer could read the source in its place, if its regions were exposed")
)

// mayPull is for a plan that has NoRMA. If it returns false, it has made that the nearest cause.
func (p *Plan) mayPull() bool {
	if (p.Direction == Read && !p.mayPullRead()) || (p.Direction == Write && !p.mayPullWrite()) {
		return false
	}
	if p.Src.Size() < pullFrom {
		p.NoRMA = errShortPull
		return false
	}
	return true
}

func (p *Plan) mayPullRead() bool {
	if WhyNotFilled(p.Dst) != nil {
		return false
	}
	for _, r := range p.Src.Regions() {
		if r.ShareExposed == 0 && r.ShareKeys == nil && r.Size > 0 {
			p.NoRMA = whyNoKeys(r)
			return false
		}
	}
	return true
}

func (p *Plan) mayPullWrite() bool {
	if slices.ContainsFunc(p.Dst.Regions(), func(r *region.Region) bool { return !r.SharePulls }) {
		return false
	}
	switch source := p.Src.Regions(); {
	case slices.ContainsFunc(source, func(r *region.Region) bool { return r.Registration == nil }):
		return false
	case slices.ContainsFunc(source, func(r *region.Region) bool { return !r.Exposed.Load() }):
		p.NoRMA = fmt.Errorf("%w; %w", p.NoRMA, errNotExposed)
		return false
	}
	return true
}

// MakeStep returns the plan for one step of a pull. Frames name its bytes by src, and NICs by keyed, which has the same
// bytes in regions with keys.
func MakeStep(dst, src, keyed *list.List, agent any) (Plan, error) {
	p, err := Make(dst, src, Env{Agent: agent, MaxPieces: math.MaxInt})
	if err != nil {
		return p, err
	}
	p.KeyedSrc, p.NoRMA = keyed, WhyNotFilled(dst)
	if p.NoRMA == nil {
		p.findNICs()
	}
	return p, nil
}
