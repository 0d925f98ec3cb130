package wire

import (
	"math"
	"slices"
)

// An Extent is a range of a share, counted along the share's pieces end to end.
type Extent struct {
	Share    uint64
	Off, Len int64
}

// groupSize is the bytes before a group's offsets: the share ID, a length and a count.
const groupSize = 16

// An ExtentWriter encodes extents. Neighbours with the same share and length form a group, in which
// each takes eight bytes.
type ExtentWriter struct {
	Bytes []byte

	share   uint64
	length  int64
	count   uint32
	countAt int
}

// Add appends one extent, of 1 to MaxBody bytes.
func (w *ExtentWriter) Add(e Extent) {
	if e.Share != w.share || e.Len != w.length {
		w.Bytes = le.AppendUint64(w.Bytes, e.Share)
		w.Bytes = le.AppendUint64(w.Bytes, uint64(e.Len))
		w.share, w.length, w.count, w.countAt = e.Share, e.Len, 0, len(w.Bytes)-4
	}
	w.count++
	le.PutUint32(w.Bytes[w.countAt:], w.count)
	w.Bytes = le.AppendUint64(w.Bytes, uint64(e.Off))
}

// ParseExtents appends the extents encoded in b, and returns their size in bytes. There is at least
// one, none is empty, and no offset overflows when its length is added.
func ParseExtents(extents []Extent, b []byte) (_ []Extent, size int, err error) {
	total := 0
	for len(b) > 0 || total == 0 {
		if len(b) < groupSize {
			return nil, 0, Violation("a group of extents is cut short")
		}
		share, length, count := le.Uint64(b), int(le.Uint32(b[8:])), int(le.Uint32(b[12:]))
		b = b[groupSize:]
		if length == 0 || count == 0 || count > len(b)/8 || count > MaxExtents-total || length*count > MaxBody-size {
			return nil, 0, Violation("a group of %d extents of %d bytes", count, length)
		}
		total, size = total+count, size+length*count
		extents = slices.Grow(extents, count)
		for range count {
			off := le.Uint64(b)
			if off > math.MaxInt64-MaxBody {
				return nil, 0, Violation("an extent at offset %d", off)
			}
			extents = append(extents, Extent{share, int64(off), int64(length)})
			b = b[8:]
		}
	}
	return extents, size, nil
}
