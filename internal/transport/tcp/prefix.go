package tcp

import (
	"encoding/binary"

	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// prefixSize is the bytes before each frame's head.
	prefixSize = 8

	// alignment is a cache line. The kernel copies to and from a socket faster if source and destination lie alike within one.
	// It fills its pages in order, so each frame is padded to a multiple, and a large body starts where its memory does.
	alignment = 64

	// These share a word with the size of the head.
	gapShift    = 24
	gapMask     = (alignment - 1) << gapShift
	trailerFlag = 1 << 31
)

// A body that goes straight from the user's memory to the socket can fault after its head has left. So its frame
// has a trailer: a byte that says whether the body is real.
const (
	trailerGood    = 0
	trailerSpoiled = 1
)

// zeros are a gap, or a good trailer and the padding.
var zeros [alignment]byte

// A prefix has the sizes of a frame's parts, in their order.
type prefix struct {
	head, gap, body int
	hasTrailer      bool
}

// alignBodyWith sets the gap, so that the body's place in the stream is at the same offset in a line as the address.
func (p *prefix) alignBodyWith(address uintptr) {
	p.gap = int((address - uintptr(prefixSize+p.head)) % alignment)
}

// padding is what follows the body and any trailer.
func (p prefix) padding() int {
	size := prefixSize + p.head + p.gap + p.body
	if p.hasTrailer {
		size++
	}
	return -size & (alignment - 1)
}

// appendWith appends all that comes before the body.
func (p prefix) appendWith(out, head []byte) []byte {
	word := uint64(p.head) | uint64(p.gap)<<gapShift | uint64(p.body)<<32
	if p.hasTrailer {
		word |= trailerFlag
	}
	return append(append(binary.LittleEndian.AppendUint64(out, word), head...), zeros[:p.gap]...)
}

func parsePrefix(b []byte) (p prefix, _ error) {
	head, body := binary.LittleEndian.Uint32(b), binary.LittleEndian.Uint32(b[4:])
	if body > 0 {
		p.gap, p.hasTrailer = int(head&gapMask>>gapShift), head&trailerFlag != 0
		head &^= gapMask | trailerFlag
	}
	p.head, p.body = int(head), int(body)
	return p, wire.CheckFrame(head, body)
}
