package wire

import "math"

// ShortHeadSize is the encoded size of a ShortHead.
const ShortHeadSize = HeaderSize + shortMessageHead

// A ShortHead is a head of the size of a MessageEager's, as little-endian words. For that kind, it is much quicker to
// make and to read than a Message.
type ShortHead [ShortHeadSize / 8]uint64

// eagerHeaders has the bytes before Arg in the header of a MessageEager.
var eagerHeaders = [Classes]uint32{Tagged: eagerHeader(Tagged), Collective: eagerHeader(Collective)}

func eagerHeader(class Class) uint32 {
	m := Message{Kind: MessageEager, Class: class}
	return le.Uint32(m.Header().Append(nil))
}

// SetEager encodes the head of a MessageEager.
func (h *ShortHead) SetEager(class Class, comm uint64, tag uint32, counts *Counts, seen uint32) {
	h[0] = uint64(eagerHeaders[class]) | uint64(counts.Acked)<<32
	h[1] = uint64(counts.Freed[Tagged]) | uint64(counts.Freed[Collective])<<32
	h[2], h[3] = comm, uint64(tag)|uint64(seen)<<32
}

// IsEager reports whether the head is that of a valid MessageEager. If so, the methods below return its fields.
func (h *ShortHead) IsEager() bool {
	return uint32(h[0]) == eagerHeaders[h.Class()] && h.Tag() <= math.MaxInt32
}

// Class returns Message.Class.
func (h *ShortHead) Class() Class {
	if uint32(h[0]) == eagerHeaders[Tagged] {
		return Tagged
	}
	return Collective
}

// Comm returns Message.Comm.
func (h *ShortHead) Comm() uint64 { return h[2] }

// Tag returns Message.Tag.
func (h *ShortHead) Tag() uint32 { return uint32(h[3]) }

// ReadCounts sets counts to Message.Counts.
func (h *ShortHead) ReadCounts(counts *Counts) {
	counts.Freed[Tagged], counts.Freed[Collective], counts.Acked = uint32(h[1]), uint32(h[1]>>32), uint32(h[0]>>32)
}
