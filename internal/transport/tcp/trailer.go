package tcp

import (
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A body that goes straight from the user's memory to the socket can fault after its head has left. So its frame
// has a flag, and ends with a byte that says whether the body is real.

const (
	trailerFlag = 1 << 31 // in the size of the head

	trailerGood    = 0
	trailerSpoiled = 1
)

var goodTrailer = []byte{trailerGood}

// readTrailer follows the last n bytes of a body. The very last is reported only once the trailer has come.
func (l *lane) readTrailer(n int) (int, error) {
	if ok, err := l.buffer(1); !ok {
		return n - 1, err
	}
	trailer := l.unread[0]
	l.unread, l.wanted, l.hasTrailer = l.unread[1:], 0, false
	switch trailer {
	case trailerGood:
		return n, nil
	case trailerSpoiled:
		return n, transport.ErrSpoiled
	}
	return 0, wire.Violation("a frame ends with the byte %d", trailer)
}
