package list

import (
	"slices"

	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// An Extent is a range of bytes in one region.
type Extent struct {
	Region   *region.Region
	Off, Len int64
}

// AppendExtents appends where n bytes of the list lie, starting off bytes into it. Pieces that
// adjoin become one extent. The bytes must lie in the list.
func (l *List) AppendExtents(extents []Extent, off, n int64) []Extent {
	for at := l.indexOfByte(off); n > 0; at++ {
		r := &l.runs[at]
		if r.size == 0 {
			continue
		}
		into := off - r.bytesBefore
		take := min(n, int64(r.count)*r.size-into)
		extents = r.appendExtents(extents, into, take)
		off, n = off+take, n-take
	}
	return extents
}

func (r *run) appendExtents(extents []Extent, off, n int64) []Extent {
	if r.contiguous() {
		return appendMerged(extents, r.origin, off, n)
	}
	extents = slices.Grow(extents, int(n/r.size)+1)
	for i, skip := int(off/r.size), off%r.size; n > 0; i, skip = i+1, 0 {
		take := min(n, r.size-skip)
		extents = appendMerged(extents, r.position(i), skip, take)
		n -= take
		if !r.isStrided() && n >= r.size {
			whole := n / r.size
			extents = r.appendWhole(extents, i+1, int(whole))
			i, n = i+int(whole), n-whole*r.size
		}
	}
	return extents
}

// appendWhole is appendMerged for whole pieces, which is the inner loop of every scattered copy. There is room for
// them, and an extent before them.
func (r *run) appendWhole(extents []Extent, first, count int) []Extent {
	last, size := len(extents)-1, r.size
	extents = extents[:cap(extents)]
	next := position{extents[last].Region, extents[last].Off + extents[last].Len}
	for i := first; i < first+count; i++ {
		p := r.position(i)
		if p == next {
			extents[last].Len += size
		} else {
			last++
			extents[last] = Extent{p.region, p.off, size}
		}
		next = position{p.region, p.off + size}
	}
	return extents[:last+1]
}

func (r *run) contiguous() bool { return r.isStrided() && (r.count == 1 || r.stride == r.size) }

func appendMerged(extents []Extent, p position, skip, n int64) []Extent {
	if len(extents) > 0 {
		if last := &extents[len(extents)-1]; last.Region == p.region && last.Off+last.Len == p.off+skip {
			last.Len += n
			return extents
		}
	}
	return append(extents, Extent{p.region, p.off + skip, n})
}

// ExtentAt returns the extent that starts at off, which must lie in the list, cut to maxBytes.
func (l *List) ExtentAt(off, maxBytes int64) (e Extent) {
	for end := off + min(maxBytes, l.size-off); off < end; {
		r, i, skip := l.locate(off)
		p, n := r.position(i), r.size-skip
		if e.Region == nil {
			e = Extent{p.region, p.off + skip, 0}
		} else if p.region != e.Region || p.off != e.Off+e.Len {
			break
		}
		if r.contiguous() {
			n += int64(r.count-i-1) * r.size
		}
		n = min(n, end-off)
		e.Len, off = e.Len+n, off+n
	}
	return e
}

// locate returns the piece that a byte of the list is in, and how far into it.
func (l *List) locate(off int64) (r *run, piece int, skip int64) {
	r = &l.runs[l.indexOfByte(off)]
	return r, int((off - r.bytesBefore) / r.size), (off - r.bytesBefore) % r.size
}

// Fit returns how many bytes from off on, up to maxBytes, are sure to lie in at most maxExtents
// extents. It looks at runs, not pieces, so it is cheap enough to call under a lock.
func (l *List) Fit(off, maxBytes int64, maxExtents int) int64 {
	end := off + min(maxBytes, l.size-off)
	reached, left := off, int64(maxExtents)
	for at := l.indexOfByte(off); reached < end && left > 0; at++ {
		r := &l.runs[at]
		switch {
		case r.size == 0:
		case r.contiguous():
			reached = r.bytesBefore + int64(r.count)*r.size
			left--
		default:
			first := (reached - r.bytesBefore) / r.size
			pieces := min(left, int64(r.count)-first)
			reached = r.bytesBefore + (first+pieces)*r.size
			left -= pieces
		}
	}
	return min(reached, end) - off
}

// The two searches have no branch on the data. With random picks a branch would be mispredicted at
// every other step, which costs several times the search itself.

func (l *List) runOfPiece(index int) *run {
	at := 0
	for n := len(l.runs); n > 1; {
		half := n / 2
		at += half &^ ((index - l.runs[at+half].piecesBefore) >> 63)
		n -= half
	}
	return &l.runs[at]
}

func (l *List) indexOfByte(off int64) int {
	at := 0
	for n := len(l.runs); n > 1; {
		half := n / 2
		at += half &^ int((off-l.runs[at+half].bytesBefore)>>63)
		n -= half
	}
	return at
}
