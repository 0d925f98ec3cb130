package shard

import (
	"cmp"
	"slices"
)

// A Range is Count pieces of Size bytes, where piece i starts at Offset + i*Stride: the arguments of Region.Strided.
type Range struct {
	// Buffer is 0 in a range of packed bytes.
	Buffer               int
	Offset, Size, Stride int64
	Count                int
}

// A pattern is a sequence of bytes: pieces of one size, at offsets that nested loops give.
type pattern struct {
	offset, size int64
	dims         []dim // outermost first
}

type dim struct{ count, stride int64 }

// patternInBits returns the elements of a box that is not empty, in row-major order and with the fewest dimensions.
func patternInBits(extent, strides []int64, bits int) pattern {
	p := pattern{size: int64(bits)}
	for i, count := range slices.Backward(extent) {
		p.repeat(dim{count, strides[i] * int64(bits)})
	}
	return p
}

// repeat puts a loop around the pattern, as part of the outermost if it continues that.
func (p *pattern) repeat(d dim) {
	switch {
	case d.count == 1:
	case len(p.dims) == 0 && d.stride == p.size:
		p.size *= d.count
	case len(p.dims) > 0 && d.stride == p.dims[0].count*p.dims[0].stride:
		p.dims[0].count *= d.count
	default:
		p.dims = slices.Insert(p.dims, 0, d)
	}
}

// isWholeBytes reports whether a pattern in bits is one in bytes too.
func (p pattern) isWholeBytes() bool {
	return p.size%8 == 0 && !slices.ContainsFunc(p.dims, func(d dim) bool { return d.stride%8 != 0 })
}

func (p pattern) moved(by int64) pattern { return pattern{p.offset + by, p.size, p.dims} }

// row returns one turn of the outermost loop.
func (p pattern) row(i int64) pattern {
	return pattern{p.offset + i*p.dims[0].stride, p.size, p.dims[1:]}
}

func (p pattern) bytes() int64 {
	n := p.size
	for _, d := range p.dims {
		n *= d.count
	}
	return n
}

func (p pattern) end() int64 {
	end := p.offset + p.size
	for _, d := range p.dims {
		end += (d.count - 1) * d.stride
	}
	return end
}

// bytesBefore returns how many bytes of an ascending pattern lie below an offset.
func (p pattern) bytesBefore(offset int64) int64 {
	if offset <= p.offset {
		return 0
	}
	if len(p.dims) == 0 {
		return min(offset-p.offset, p.size)
	}
	i := min((offset-p.offset)/p.dims[0].stride, p.dims[0].count-1)
	row := p.row(i)
	return i*row.bytes() + row.bytesBefore(offset)
}

// appendRanges appends bytes from to to-1 of the sequence.
func (p pattern) appendRanges(out []Range, buffer int, from, to int64) []Range {
	if len(p.dims) == 0 {
		return appendPiece(out, buffer, p.offset+from, to-from)
	}
	rowBytes := p.row(0).bytes()
	for from < to {
		i := from / rowBytes
		row, start := p.row(i), i*rowBytes
		if len(p.dims) == 1 && from == start && to-from >= 2*rowBytes {
			count := (to - from) / rowBytes
			out = append(out, Range{buffer, row.offset, p.size, p.dims[0].stride, int(count)})
			from += count * rowBytes
			continue
		}
		end := min(to, start+rowBytes)
		out = row.appendRanges(out, buffer, from-start, end-start)
		from = end
	}
	return out
}

// appendPiece joins the piece to the last if it follows it.
func appendPiece(out []Range, buffer int, offset, size int64) []Range {
	if n := len(out); n > 0 {
		if last := &out[n-1]; last.Count == 1 && last.Buffer == buffer && last.Offset+last.Size == offset {
			last.Size += size
			return out
		}
	}
	return append(out, Range{buffer, offset, size, 0, 1})
}

// ascending returns the same bytes in the order of their offsets. It fails if the rows of any loop reach into each other.
func (p pattern) ascending() (_ pattern, ok bool) {
	if len(p.dims) == 0 {
		return p, true
	}
	sorted := pattern{offset: p.offset, size: p.size}
	for _, d := range slices.SortedFunc(slices.Values(p.dims), func(a, b dim) int { return cmp.Compare(a.stride, b.stride) }) {
		if d.stride < sorted.end()-sorted.offset {
			return p, false
		}
		sorted.repeat(d)
	}
	return sorted, true
}

// overlaps reports whether two ascending patterns have a byte in common.
func (p pattern) overlaps(q pattern) bool {
	if p.end() <= q.offset || q.end() <= p.offset {
		return false
	}
	if len(q.dims) > 0 && (len(p.dims) == 0 || q.dims[0].stride > p.dims[0].stride) {
		p, q = q, p
	}
	if len(p.dims) == 0 {
		return true
	}
	first, outer := int64(0), p.dims[0]
	if len(q.dims) > 0 && q.dims[0].stride == outer.stride {
		// Only the distance between two rows matters, so q's first row stands for all.
		first, q = 1-q.dims[0].count, q.row(0)
	}
	for i := max(first, (q.offset-p.offset)/outer.stride-1); i < outer.count && p.row(i).offset < q.end(); i++ {
		if p.row(i).overlaps(q) {
			return true
		}
	}
	return false
}
