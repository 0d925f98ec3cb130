package list

import (
	"math"
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// If the first irregularRuns lists have not merged, the rest are taken not to either.
const irregularRuns = 64

// Concat joins lists end to end.
func Concat(lists []*List) *List {
	out := newList()
	var touched regionSet
	from := Empty
	for i, l := range lists {
		if l.err != nil {
			return l
		}
		if len(out.runs) == irregularRuns && i <= irregularRuns {
			out.runs = slices.Grow(out.runs, len(lists)-i)
		}
		if len(from.regions) == 0 {
			from = l
		}
		for _, r := range l.runs {
			out.add(r)
		}
		if l.pieces > 0 {
			for _, r := range l.regions {
				touched.add(out, r)
			}
		}
	}
	return out.derivedFrom(from)
}

// Slice returns pieces i to j-1.
func (l *List) Slice(i, j int) *List {
	if l.err != nil {
		return l
	}
	if i < 0 || j < i || j > l.pieces {
		return invalid("pieces [%d:%d] do not lie in a list of %d", i, j, l.pieces)
	}
	out := newList()
	var touched regionSet
	for i < j {
		r := l.runOfPiece(i)
		skip := i - r.piecesBefore
		count := min(r.count-skip, j-i)
		out.addPieces(*r, skip, count, &touched)
		i += count
	}
	return out.derivedFrom(l)
}

// addPieces appends count pieces of r, after the first skip.
func (l *List) addPieces(r run, skip, count int, touched *regionSet) {
	r.count = count
	switch {
	case r.isStrided():
		r.origin = r.position(skip)
		touched.add(l, r.origin.region)
	case r.steps != nil:
		r.steps = r.steps[skip : skip+count]
		touched.add(l, r.origin.region)
	default:
		r.positions = r.positions[skip : skip+count]
		for _, p := range r.positions {
			touched.add(l, p.region)
		}
	}
	l.add(r)
}

// A ByteRange is a range of a list's bytes.
type ByteRange struct{ Off, Len int64 }

// Cut returns the bytes of the ranges, which must lie in the list, end to end. It has no empty pieces.
func (l *List) Cut(ranges ...ByteRange) *List {
	out := newList()
	var touched regionSet
	for _, s := range ranges {
		for s.Len > 0 {
			r, i, skip := l.locate(s.Off)
			taken := min(s.Len, r.size-skip)
			if taken < r.size {
				p := r.position(i)
				out.addPieces(run{size: taken, origin: position{p.region, p.off + skip}}, 0, 1, &touched)
			} else {
				count := min(int64(r.count-i), s.Len/r.size)
				out.addPieces(*r, i, int(count), &touched)
				taken = count * r.size
			}
			s.Off, s.Len = s.Off+taken, s.Len-taken
		}
	}
	return out.derivedFrom(l)
}

// Pick returns the pieces with the given indices, in that order.
func (l *List) Pick(indices []int) *List {
	if l.err != nil {
		return l
	}
	if len(l.runs) == 1 && l.runs[0].isStrided() && l.pieces <= math.MaxUint32 {
		return l.pickSteps(indices)
	}
	out := newList()
	var touched regionSet
	positions := make([]position, len(indices))
	runsPerPiece := float64(len(l.runs)) / float64(l.pieces)
	source := new(run)
	first, size := 0, int64(0) // of the picks that will form the next run
	for n, index := range indices {
		if index < 0 || index >= l.pieces {
			return l.badIndex(index, n)
		}
		if !source.holds(index) {
			// Pools are mostly made of runs of one length, so a guess is mostly right.
			source = &l.runs[min(int(float64(index)*runsPerPiece), len(l.runs)-1)]
			if !source.holds(index) {
				source = l.runOfPiece(index)
			}
		}
		if source.size != size {
			out.add(run{count: n - first, size: size, positions: positions[first:n]})
			first, size = n, source.size
		}
		p := source.position(index - source.piecesBefore)
		positions[n] = p
		touched.add(out, p.region)
	}
	out.add(run{count: len(positions) - first, size: size, positions: positions[first:]})
	return out.derivedFrom(l)
}

// pickSteps is Pick for one strided run. A step takes a quarter of the memory of a position, and the collector need not
// scan it, which together are most of what picking costs.
func (l *List) pickSteps(indices []int) *List {
	steps := make([]uint32, len(indices))
	for n, index := range indices {
		if uint(index) >= uint(l.pieces) {
			return l.badIndex(index, n)
		}
		steps[n] = uint32(index)
	}
	out, r := newList(), l.runs[0]
	r.count, r.steps = len(steps), steps
	out.regions = append(out.regions, r.origin.region)
	out.add(r)
	return out
}

func (l *List) badIndex(index, position int) *List {
	return invalid("index %d, at position %d, does not lie in a list of %d pieces", index, position, l.pieces)
}

func (l *List) derivedFrom(source *List) *List {
	if len(l.regions) == 0 && len(source.regions) > 0 {
		l.regions = append(l.regions, source.regions[0])
	}
	return l
}

// A regionSet keeps the regions of a list distinct while it is built. A small cache in front of the
// map keeps that at about a nanosecond for each piece.
type regionSet struct {
	recent [256]*region.Region
	all    map[*region.Region]bool // made only once the cache has lost an entry
}

func (s *regionSet) add(l *List, r *region.Region) {
	if s.recent[uint8(r.Serial)] != r {
		s.addSlow(l, r)
	}
}

func (s *regionSet) addSlow(l *List, r *region.Region) {
	cached := &s.recent[uint8(r.Serial)]
	if *cached != nil {
		if s.all == nil {
			s.all = make(map[*region.Region]bool)
		}
		s.all[*cached] = true
	}
	*cached = r
	if !s.all[r] {
		l.regions = append(l.regions, r)
	}
}
