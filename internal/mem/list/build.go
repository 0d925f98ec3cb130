package list

import "github.com/ferry-xfer/ferry/internal/mem/region"

// minStrided is the fewest pieces for which a run is smaller than their positions.
const minStrided = 6

// A Builder makes a list of any number of strided ranges. Long ones take constant space, and the pieces of short ones
// 16 bytes each.
type Builder struct {
	out     *List
	touched regionSet
	// pending are the latest pieces, which have one size and are not yet in a run.
	pending []position
	size    int64
}

// NewBuilder returns a builder of no pieces.
func NewBuilder() *Builder { return &Builder{out: newList()} }

// Add appends pieces as Strided would make them. They must lie in the region.
func (b *Builder) Add(r *region.Region, off, size, stride int64, count int) {
	b.touched.add(b.out, r)
	if size != b.size || count >= minStrided {
		b.flush()
	}
	b.size = size
	if count >= minStrided {
		b.out.add(run{count: count, size: size, origin: position{r, off}, stride: stride})
		return
	}
	for i := range int64(count) {
		b.pending = append(b.pending, position{r, off + i*stride})
	}
}

func (b *Builder) flush() {
	if len(b.pending) == 1 {
		b.out.add(run{count: 1, size: b.size, origin: b.pending[0]})
		b.pending = b.pending[:0]
		return
	}
	b.out.add(run{count: len(b.pending), size: b.size, positions: b.pending})
	b.pending = b.pending[len(b.pending):]
}

// List returns what has been added, and is the last call.
func (b *Builder) List() *List {
	b.flush()
	return b.out
}

// FirstSizeMismatch returns the index of the first piece whose size is not that of the same piece in other, or -1. It looks
// only at the pieces that both lists have.
func (l *List) FirstSizeMismatch(other *List) int {
	for mine, theirs := l.runs, other.runs; len(mine) > 0 && len(theirs) > 0; {
		r, s := &mine[0], &theirs[0]
		if r.size != s.size {
			return max(r.piecesBefore, s.piecesBefore)
		}
		rEnd, sEnd := r.piecesBefore+r.count, s.piecesBefore+s.count
		if rEnd <= sEnd {
			mine = mine[1:]
		}
		if sEnd <= rEnd {
			theirs = theirs[1:]
		}
	}
	return -1
}
