package tcp

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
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

func (l *lane) Send(f *transport.Frame) error {
	if f.Size > batchBelow && !l.worthPacking(f.Body, f.Size) {
		return l.sendDirect(f)
	}
	start := len(l.out)
	l.appendHead(f, 0)
	err := l.appendBody(f.Body, f.Size)
	if err != nil {
		l.out = l.out[:start]
	}
	return err
}

func (l *lane) sendDirect(f *transport.Frame) error {
	l.appendHead(f, trailerFlag)
	memcopy.Warm(f.Body)
	buffered := len(l.out)
	l.pieces = append(append(append(l.pieces[:0], l.out), f.Body...), goodTrailer)
	n := l.write(buffered + f.Size + len(goodTrailer))
	if n >= buffered {
		l.out = l.out[:0]
	} else {
		l.sent = n
	}
	taken := max(n-buffered, 0)
	if taken > f.Size {
		return nil
	}
	// What the socket did not take is finished from a private copy. By the time there is room, the
	// request may have been cancelled or the share closed.
	l.stalled = true
	rest := len(l.out)
	if err := l.appendBody(memcopy.Advance(f.Body, taken), f.Size-taken); err != nil {
		clear(l.out[rest:])
		l.out = append(l.out, trailerSpoiled)
		return errors.Join(err, transport.ErrSpoiled)
	}
	l.out = append(l.out, trailerGood)
	return nil
}

func (l *lane) appendHead(f *transport.Frame, flag uint64) {
	l.out = binary.LittleEndian.AppendUint64(l.out, uint64(len(f.Head))|flag|uint64(f.Size)<<32)
	l.out = append(l.out, f.Head...)
}

func (l *lane) appendBody(pieces [][]byte, size int) error {
	at := len(l.out)
	l.out = slices.Grow(l.out, size+len(goodTrailer))[:at+size]
	return l.copier.Gather(l.out[at:], pieces, memcopy.Cached)
}

func (l *lane) Flush() {
	// Waiting until there is plenty of room saves copying the next frame aside as well.
	if len(l.out) == 0 || (l.stalled && !l.socket.writable()) {
		return
	}
	l.pieces = append(l.pieces[:0], l.out[l.sent:])
	l.sent += l.write(len(l.out) - l.sent)
	l.stalled = l.sent < len(l.out)
	if !l.stalled {
		l.out, l.sent = l.out[:0], 0
	}
}

// write offers the socket the lane's pieces.
func (l *lane) write(size int) int {
	n := l.socket.write(l.pieces, size)
	clear(l.pieces)
	return n
}
