package list

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// This file passes a list to a peer as its runs, so a regular list stays small. protocol.md has the format.

// MaxEncodedRegions is how many regions an encoded list may have. Each has at most MaxEncodedOffset bytes.
const (
	MaxEncodedRegions = 1 << (64 - offsetBits)
	MaxEncodedOffset  = 1<<offsetBits - 1
	offsetBits        = 48
	runHeadSize       = 33
	// minStepped is the fewest steps that save more than the heads of their run and the next.
	minStepped = 2*runHeadSize/4 + 1
)

// The kinds of run.
const (
	stridedRun = iota
	steppedRun
	positionedRun
)

var (
	le = binary.LittleEndian

	errMalformedRun = errors.New("a run is malformed or cut short")
	errPieceOutside = errors.New("a piece does not lie in its region")
)

// MaxEncodedSize returns the most that Encode appends.
func (l *List) MaxEncodedSize() (size int) {
	for i := range l.runs {
		r := &l.runs[i]
		size += runHeadSize + 4*len(r.steps) + 8*len(r.positions)
	}
	return size
}

// Encode appends the list. It names each region by its index in Regions.
func (l *List) Encode(b []byte) []byte {
	indices := newRegionIndices(l.regions)
	b = slices.Grow(b, l.MaxEncodedSize()*5/8) // which is enough if most positions become steps
	for i := range l.runs {
		r := &l.runs[i]
		switch {
		case r.positions != nil:
			b = appendPositions(b, r.positions, r.size, indices)
		case r.steps != nil:
			b = appendRunHead(b, steppedRun, r.count, r.size, indices.pack(r.origin), r.stride)
			for _, step := range r.steps {
				b = le.AppendUint32(b, step)
			}
		default:
			b = appendRunHead(b, stridedRun, r.count, r.size, indices.pack(r.origin), r.stride)
		}
	}
	return b
}

func appendRunHead(b []byte, kind byte, count int, size int64, origin uint64, stride int64) []byte {
	b = append(b, kind)
	for _, field := range [...]uint64{uint64(count), uint64(size), origin, uint64(stride)} {
		b = le.AppendUint64(b, field)
	}
	return b
}

// appendPositions makes steps of each long stretch in one region, as a layer's blocks are. Those take half the bytes,
// and a quarter once they are decoded.
func appendPositions(b []byte, positions []position, size int64, indices *regionIndices) []byte {
	appendAsTheyAre := func(positions []position) {
		if len(positions) > 0 {
			b = appendRunHead(b, positionedRun, len(positions), size, 0, 0)
		}
		for _, p := range positions {
			b = le.AppendUint64(b, indices.pack(p))
		}
	}
	done := 0
	for start, end := 0, 0; start < len(positions); start = end {
		in, offsets := positions[start].region, uint64(0)
		for ; end < len(positions) && positions[end].region == in; end++ {
			offsets |= uint64(positions[end].off)
		}
		shift := min(bits.TrailingZeros64(offsets), offsetBits)
		if end-start < minStepped || offsets>>shift > math.MaxUint32 {
			continue
		}
		appendAsTheyAre(positions[done:start])
		b = appendRunHead(b, steppedRun, end-start, size, indices.pack(position{in, 0}), 1<<shift)
		for _, p := range positions[start:end] {
			b = le.AppendUint32(b, uint32(p.off>>shift))
		}
		done = end
	}
	appendAsTheyAre(positions[done:])
	return b
}

// regionIndices has a small cache in front of its map, as a regionSet has.
type regionIndices struct {
	all    map[*region.Region]uint64
	recent [256]struct {
		region *region.Region
		index  uint64
	}
}

func newRegionIndices(regions []*region.Region) *regionIndices {
	x := &regionIndices{all: make(map[*region.Region]uint64, len(regions))}
	for i, r := range regions {
		x.all[r] = uint64(i)
	}
	return x
}

func (x *regionIndices) pack(p position) uint64 {
	cached := &x.recent[uint8(p.region.Serial)]
	if cached.region != p.region {
		cached.region, cached.index = p.region, x.all[p.region]
	}
	return cached.index<<offsetBits | uint64(p.off)
}

// Decode undoes Encode, with other regions in place of the list's own. It trusts nothing: every piece of the result lies in
// its region.
func Decode(b []byte, regions []*region.Region) (*List, error) {
	l := newList()
	l.regions = regions
	for len(b) > 0 && l.err == nil {
		r, rest, err := decodeRun(b, regions)
		if err != nil {
			return nil, err
		}
		l.add(r)
		b = rest
	}
	return l, l.err
}

func decodeRun(b []byte, regions []*region.Region) (r run, rest []byte, err error) {
	if len(b) < runHeadSize {
		return r, nil, errMalformedRun
	}
	kind, count, origin := b[0], int64(le.Uint64(b[1:])), le.Uint64(b[17:])
	r.count, r.size, r.stride, b = int(count), int64(le.Uint64(b[9:])), int64(le.Uint64(b[25:])), b[runHeadSize:]
	if kind > positionedRun || count <= 0 || count > math.MaxInt || r.size < 0 || r.stride < 0 ||
		(kind == steppedRun && r.count > len(b)/4) || (kind == positionedRun && r.count > len(b)/8) {
		return r, nil, errMalformedRun
	}
	var ok bool
	if kind == positionedRun {
		r.positions = make([]position, r.count)
		for i := range r.positions {
			r.positions[i], ok = unpack(le.Uint64(b[8*i:]), r.size, regions)
			if !ok {
				return r, nil, errPieceOutside
			}
		}
		return r, b[8*r.count:], nil
	}
	lastStep := count - 1
	if kind == steppedRun {
		r.steps, lastStep = make([]uint32, r.count), 0
		for i := range r.steps {
			r.steps[i] = le.Uint32(b[4*i:])
			lastStep = max(lastStep, int64(r.steps[i]))
		}
		b = b[4*r.count:]
	}
	r.origin, ok = unpack(origin, r.size, regions)
	if !ok || (r.stride > 0 && lastStep > (r.origin.region.Size-r.origin.off-r.size)/r.stride) {
		return r, nil, errPieceOutside
	}
	return r, b, nil
}

// unpack reports whether a piece of the size lies in its region.
func unpack(packed uint64, size int64, regions []*region.Region) (position, bool) {
	index, off := packed>>offsetBits, int64(packed&MaxEncodedOffset)
	if index >= uint64(len(regions)) {
		return position{}, false
	}
	return position{regions[index], off}, size <= regions[index].Size-off
}
