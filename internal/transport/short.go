package transport

import "github.com/ferry-xfer/ferry/internal/wire"

// MaxShort is the largest body of a short frame.
const MaxShort = 80

// A ShortFrame is a private copy of a frame with a short head, and a body of at most MaxShort bytes.
type ShortFrame struct {
	Head wire.ShortHead
	Body [MaxShort]byte
	Size int // of the body
}

// A ShortLane moves a short frame in one call, as UCX's short protocol does. Such a frame keeps its place among the others,
// and Send and Next can take it too.
type ShortLane interface {
	// SendShort is CanSend, Send and Flush for an urgent frame. It sends nothing if there is no room or the body faults.
	SendShort(head *wire.ShortHead, body []byte) (sent bool)
	// PeekShort is Awake, and then polls for a microsecond or so. It reports whether the next frame has come and is
	// short, and then copies it to f. The frame stays in the lane. The body of the one before must have been read.
	PeekShort(f *ShortFrame) bool
	// DiscardShort drops the frame that PeekShort has just found.
	DiscardShort()
}
