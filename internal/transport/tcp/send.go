package tcp

import (
	"encoding/binary"
	"slices"

	"github.com/ferry-xfer/ferry/internal/memcopy"
	"github.com/ferry-xfer/ferry/internal/transport"
)

const (
	// Bodies up to batchBelow are copied, so that several frames can leave in one call.
	batchBelow = 8 << 10
	// maxBatch is how much is held back for that.
	maxBatch = 64 << 10
)

type sender struct {
	out     []byte // private bytes, of which the socket has taken the first sent
	sent    int
	stalled bool // the socket had no room for all of out
	refused bool // the latest CanSend said no
}

func (l *lane) CanSend(int) bool {
	if l.stalled || len(l.out) >= maxBatch {
		l.Flush()
	}
	l.refused = l.stalled
	return !l.refused
}

func (l *lane) Send(f *transport.Frame) {
	l.out = binary.LittleEndian.AppendUint64(l.out, uint64(len(f.Head))|uint64(f.Size)<<32)
	l.out = append(l.out, f.Head...)
	if f.Size <= batchBelow || l.worthPacking(f.Body, f.Size) {
		l.hold(f.Body, f.Size)
		return
	}
	memcopy.Warm(f.Body)
	held := len(l.out)
	n := l.write(f.Body, f.Size)
	if n >= held {
		l.out = l.out[:0]
	} else {
		l.sent = n
	}
	// What the socket did not take is finished from a private copy. By the time there is room, the
	// request may have been cancelled or the share closed.
	if taken := max(n-held, 0); taken < f.Size {
		l.hold(memcopy.Advance(f.Body, taken), f.Size-taken)
		l.stalled = true
	}
}

func (l *lane) hold(pieces [][]byte, size int) {
	at := len(l.out)
	l.out = slices.Grow(l.out, size)[:at+size]
	l.copier.Gather(l.out[at:], pieces, memcopy.Cached)
}

func (l *lane) Flush() {
	// Waiting until there is plenty of room saves copying the next frame aside as well.
	if len(l.out) == 0 || (l.stalled && !l.socket.writable()) {
		return
	}
	l.sent += l.write(nil, 0)
	if l.stalled = l.sent < len(l.out); !l.stalled {
		l.out, l.sent = l.out[:0], 0
	}
}

// write offers the socket what is held back, followed by body.
func (l *lane) write(body [][]byte, size int) int {
	held := l.out[l.sent:]
	l.pieces = append(append(l.pieces[:0], held), body...)
	n := l.socket.write(l.pieces, len(held)+size)
	clear(l.pieces)
	return n
}
