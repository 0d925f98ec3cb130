// Package list is the range arithmetic: ordered, immutable choices of byte ranges from regions.
//
// A list is a sequence of runs. A run is any number of pieces of one size that either step through
// a region by a stride, which takes constant space, or are picked from such steps, or lie at positions in a table.
package list

import (
	"math"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// A List is an ordered choice of pieces. One that could not be built carries the reason.
type List struct {
	runs    []run
	regions []*region.Region
	pieces  int
	size    int64
	err     error

	// Backing for the slices above, so that a simple list is one allocation.
	firstRun    [1]run
	firstRegion [1]*region.Region
}

type run struct {
	piecesBefore int
	bytesBefore  int64

	count int
	size  int64

	origin    position // of a strided run's first piece
	stride    int64
	steps     []uint32   // if not nil, how many strides from the origin each piece lies
	positions []position // if not nil, takes over from origin and stride
}

type position struct {
	region *region.Region
	off    int64
}

func (r *run) position(i int) position {
	if r.positions != nil {
		return r.positions[i]
	}
	if r.steps != nil {
		i = int(r.steps[i])
	}
	return position{r.origin.region, r.origin.off + int64(i)*r.stride}
}

func (r *run) isStrided() bool { return r.positions == nil && r.steps == nil }

func (r *run) holds(index int) bool { return uint(index-r.piecesBefore) < uint(r.count) }

// Empty is the list with no pieces and no regions.
var Empty = new(List)

// Len returns the number of pieces.
func (l *List) Len() int { return l.pieces }

// Size returns the number of bytes.
func (l *List) Size() int64 { return l.size }

// Err returns why the list could not be built, or nil.
func (l *List) Err() error { return l.err }

// Regions returns each region that the list touches, once. A list of no pieces keeps one region of
// the list that it came from, so that an empty copy still knows whom to notify.
func (l *List) Regions() []*region.Region { return l.regions }

func newList() *List {
	l := new(List)
	l.runs, l.regions = l.firstRun[:0], l.firstRegion[:0]
	return l
}

func invalid(format string, args ...any) *List {
	return &List{err: errs.New(errs.ErrRange, format, args...)}
}

// Range returns one piece of n bytes at off.
func Range(r *region.Region, off, n int64) *List {
	if off < 0 || n < 0 || off > r.Size-n {
		return invalid("%d bytes at offset %d do not lie in a region of %d bytes", n, off, r.Size)
	}
	return strided(r, off, n, 0, 1)
}

// Blocks cuts the whole region into pieces of the given size. The last may be short.
func Blocks(r *region.Region, size int64) *List {
	if size <= 0 {
		return invalid("block size %d is not positive", size)
	}
	l := strided(r, 0, size, size, int(r.Size/size))
	if rest := r.Size % size; rest > 0 {
		l.add(run{count: 1, size: rest, origin: position{r, r.Size - rest}})
	}
	return l
}

// Strided returns count pieces of the given size, the first at off and each stride after the last.
func Strided(r *region.Region, off, size, stride int64, count int) *List {
	if off < 0 || size < 0 || stride < 0 || count < 0 {
		return invalid("offset %d, size %d, stride %d and count %d must not be negative", off, size, stride, count)
	}
	fits := off <= r.Size
	if fits && count > 0 {
		room := r.Size - off - size
		fits = room >= 0 && (stride == 0 || int64(count-1) <= room/stride)
	}
	if !fits {
		return invalid("%d pieces of %d bytes, %d apart from offset %d, do not lie in a region of %d bytes",
			count, size, stride, off, r.Size)
	}
	return strided(r, off, size, stride, count)
}

func strided(r *region.Region, off, size, stride int64, count int) *List {
	l := newList()
	l.regions = append(l.regions, r)
	l.add(run{count: count, size: size, origin: position{r, off}, stride: stride})
	return l
}

// add appends a run to a list that is being built.
func (l *List) add(r run) {
	if r.count == 0 || l.err != nil {
		return
	}
	if r.count > math.MaxInt-l.pieces || (r.size > 0 && int64(r.count) > (math.MaxInt64-l.size)/r.size) {
		*l = *invalid("the list's size overflows 63 bits")
		return
	}
	r.piecesBefore, r.bytesBefore = l.pieces, l.size
	l.pieces += r.count
	l.size += int64(r.count) * r.size
	if n := len(l.runs); n == 0 || !l.runs[n-1].absorb(&r) {
		l.runs = append(l.runs, r)
	}
}

// absorb extends a strided run by next if that continues its pattern, so that a regular list takes
// constant space however it was put together.
func (r *run) absorb(next *run) bool {
	if !r.isStrided() || !next.isStrided() || r.origin.region != next.origin.region || r.size != next.size {
		return false
	}
	stride := next.origin.off - r.position(r.count-1).off
	if stride < 0 || (r.count > 1 && stride != r.stride) || (next.count > 1 && stride != next.stride) {
		return false
	}
	r.stride = stride
	r.count += next.count
	return true
}
