package tcp

import (
	"encoding/binary"
	"errors"
	"sync/atomic"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const (
	// readAhead is how far a read goes past what is needed, to catch the frames that follow. The
	// start of a large body is caught too and copied twice, so more is not better.
	readAhead = 16 << 10
	// idleRead takes its place until a read has filled it, so that a lane with only heartbeats stays small.
	idleRead = 512
	// unpackSize is how much of a packed body is read at a time. It stays in the cache.
	unpackSize = 128 << 10
)

type receiver struct {
	in     []byte
	unread []byte // the part of in that has not been handed on
	wanted int    // how long unread must be for Next or Read to get further
	// arrived says that the socket may hold bytes for which no wake-up is still to come.
	arrived atomic.Bool
	// emptied says that the latest read took all that there was.
	emptied bool
	busy    bool // a read has been filled since the lane was trimmed

	hasTrailer bool // the present frame's trailer has not been read
	bodyLeft   int  // of such a frame
}

func (r *receiver) ahead() int {
	if r.busy {
		return readAhead
	}
	return idleRead
}

func (r *receiver) hasBuffered() bool { return len(r.unread) >= max(r.wanted, 1) }

func (l *lane) Next() ([]byte, int, error) {
	if len(l.unread) == 0 && l.emptied {
		// Reading again at once would find nothing, and delay the answer to the frame before. At
		// worst it would find the connection's end, which the next heartbeat finds instead.
		l.emptied = false
		return nil, 0, nil
	}
	if ok, err := l.buffer(prefixSize); !ok {
		return nil, 0, err
	}
	headSize, bodySize := binary.LittleEndian.Uint32(l.unread), binary.LittleEndian.Uint32(l.unread[4:])
	hasTrailer := headSize&trailerFlag != 0 && bodySize > 0
	if hasTrailer {
		headSize &^= trailerFlag
	}
	if err := wire.CheckFrame(headSize, bodySize); err != nil {
		return nil, 0, err
	}
	end := prefixSize + int(headSize)
	if ok, err := l.buffer(end); !ok {
		return nil, 0, err
	}
	head := l.unread[prefixSize:end]
	l.unread, l.wanted = l.unread[end:], 0
	l.hasTrailer, l.bodyLeft = hasTrailer, int(bodySize)
	return head, int(bodySize), nil
}

// buffer tries once to have n bytes unread.
func (l *lane) buffer(n int) (bool, error) {
	l.wanted = n
	if len(l.unread) < n {
		if _, err := l.read(nil, 0, n+l.ahead()); err != nil {
			return false, err
		}
	}
	return len(l.unread) >= n, nil
}

func (l *lane) Read(into [][]byte, size int, mode memcopy.Mode) (int, error) {
	if !l.hasTrailer {
		return l.readBody(into, size, mode)
	}
	if l.bodyLeft == 0 {
		return l.readTrailer(1)
	}
	n, err := l.readBody(into, size, mode)
	l.bodyLeft -= n
	switch {
	case l.bodyLeft > 0:
		return n, err
	case err != nil:
		return n - 1, err
	}
	return l.readTrailer(n)
}

func (l *lane) readBody(into [][]byte, size int, mode memcopy.Mode) (int, error) {
	if len(l.unread) == 0 {
		if !l.worthPacking(into, size) {
			memcopy.Warm(into)
			// After a fault the bytes are still in the socket, and copying them finds its address.
			if n, err := l.read(into, size, l.ahead()); !errors.Is(err, syscall.EFAULT) {
				return n, err
			}
		}
		if _, err := l.read(nil, 0, min(size+l.ahead(), unpackSize)); err != nil {
			return 0, err
		}
	}
	n := min(size, len(l.unread))
	err := l.copier.Scatter(into, l.unread[:n], mode)
	l.unread = l.unread[n:]
	return n, err
}

// read fills into, which holds size bytes, and then the buffer until that holds buffered bytes. It
// returns how many went to into.
func (l *lane) read(into [][]byte, size, buffered int) (int, error) {
	if len(l.in) < buffered {
		l.in = make([]byte, max(buffered, 2*len(l.in)))
	}
	kept := copy(l.in, l.unread)
	l.pieces = append(append(l.pieces[:0], into...), l.in[kept:buffered])
	if l.arrived.Load() {
		l.arrived.Store(false)
	}
	n, err := l.socket.read(l.pieces)
	clear(l.pieces)

	full := n == size+buffered-kept
	l.emptied = n > 0 && !full
	if full {
		l.busy = true
		l.arrived.Store(true)
	} else if n > 0 && n < size { // it may have stopped at a fault
		l.arrived.Store(true)
	}
	l.unread = l.in[:kept+max(n-size, 0)]
	return min(n, size), err
}
