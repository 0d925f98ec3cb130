package tcp

import (
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// packBelow is the mean size of piece under which a body goes through a buffer. It also keeps
// the pieces of any other body within the kernel's limit of 1,024 to a call.
const packBelow = 2048

// A lane is one connection.
type lane struct {
	socket socket
	conn   *net.TCPConn // below it, or nil if that is of another kind
	copier memcopy.Copier
	pieces [][]byte // scratch for one system call

	sender
	receiver
}

func newLane(s socket) *lane { return &lane{socket: s} }

func worthPacking(pieces [][]byte, size int) bool { return size < len(pieces)*packBelow }

func (l *lane) OnReady(wake func()) {
	l.socket.watch(func() {
		l.arrived.Store(true)
		wake()
	})
}

func (l *lane) Sleep(bool) bool {
	l.socket.mute(false)
	if l.stalled {
		l.socket.wakeWhenWritable()
	} else if l.refused {
		return false
	}
	return !l.arrived.Load() && !l.hasBuffered()
}

func (l *lane) Awake() { l.socket.mute(true) }

func (l *lane) Trim() {
	l.copier, l.pieces = memcopy.Copier{}, nil
	if len(l.out) == 0 {
		l.out = nil
	}
	if len(l.unread) == 0 {
		l.in, l.unread, l.grownAhead = nil, nil, 0
	}
	l.socket.trim()
}

func (l *lane) Abort() { l.socket.abort() }

func (l *lane) Close() { l.socket.close() }

const (
	// Bodies up to batchBelow are copied, so that several frames can leave in one call.
	batchBelow = 8 << 10
	// maxBatch is how much is held back for that.
	maxBatch = 256 << 10
)

type sender struct {
	out     []byte // private bytes, of which the socket has taken the first sent
	sent    int
	stalled bool // the socket had no room for all of out, or for what it has held back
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
	p := prefix{head: len(f.Head), body: f.Size}
	if f.Size > batchBelow {
		p.alignBodyWith(hostmem.Address(f.Body[0]))
		p.hasTrailer = l.socket.copies() || !worthPacking(f.Body, f.Size)
	}
	start := len(l.out)
	l.out = p.appendWith(l.out, f.Head)
	if p.hasTrailer {
		return l.sendDirect(f, zeros[:1+p.padding()])
	}
	if err := l.appendBody(f.Body, f.Size); err != nil {
		l.out = l.out[:start]
		return err
	}
	l.out = append(l.out, zeros[:p.padding()]...)
	return nil
}

// sendDirect follows a frame's head. The tail is a good trailer and the padding.
func (l *lane) sendDirect(f *transport.Frame, tail []byte) error {
	memcopy.Warm(f.Body)
	buffered := len(l.out)
	l.pieces = append(append(append(l.pieces[:0], l.out), f.Body...), tail)
	n := l.write(buffered + f.Size + len(tail))
	if n >= buffered {
		l.out = l.out[:0]
	} else {
		l.sent = n
	}
	taken := max(n-buffered, 0)
	if taken >= f.Size {
		l.out = append(l.out, tail[taken-f.Size:]...)
		l.stalled = len(l.out) > 0 || !l.socket.flush()
		return nil
	}
	// What the socket did not take is finished from a private copy. By the time there is room, the
	// request may have been cancelled or the share closed.
	l.stalled = true
	rest, trailer := len(l.out), byte(trailerGood)
	err := l.appendBody(memcopy.Advance(f.Body, taken), f.Size-taken)
	if err != nil {
		clear(l.out[rest:])
		trailer, err = trailerSpoiled, errors.Join(err, transport.ErrSpoiled)
	}
	l.out = append(append(l.out, trailer), tail[1:]...)
	return err
}

func (l *lane) appendBody(pieces [][]byte, size int) error {
	at := len(l.out)
	l.out = slices.Grow(l.out, size+alignment)[:at+size]
	return l.copier.Gather(l.out[at:], pieces, memcopy.Cached)
}

func (l *lane) Flush() {
	// Waiting until there is plenty of room saves copying the next frame aside as well.
	if l.stalled && (!l.socket.writable() || !l.socket.flush()) {
		return
	}
	l.stalled = false
	if len(l.out) == 0 {
		return
	}
	l.pieces = append(l.pieces[:0], l.out[l.sent:])
	l.sent += l.write(len(l.out) - l.sent)
	if l.sent == len(l.out) {
		l.out, l.sent = l.out[:0], 0
	}
	l.stalled = len(l.out) > 0 || !l.socket.flush()
}

// write offers the socket the lane's pieces.
func (l *lane) write(size int) int {
	n := l.socket.write(l.pieces, size)
	clear(l.pieces)
	return n
}

const (
	// readAhead is how far a read goes past what is needed, to catch the frames that follow. The
	// start of a large body is caught too and copied twice, so more is not better.
	readAhead = 16 << 10
	// maxReadAhead is what it grows to while only small frames come.
	maxReadAhead = 64 << 10
	// idleRead takes its place until a read has filled it, so that a lane with only heartbeats stays small.
	idleRead = 512
	// unpackSize is how much of a packed body is read at a time. It stays in the cache.
	unpackSize = 128 << 10
	// streamBelow is the mean size of piece under which a streamed body is read that way too. The kernel's copy into a cold,
	// short piece is slower than its copy into the buffer and a non-temporal one from there.
	streamBelow = 64 << 10
)

type receiver struct {
	in       []byte
	unread   []byte // the part of in that has not been handed on
	wanted   int    // how long unread must be for Next or Read to get further
	received uint   // in all, which may wrap
	// arrived says that the socket may hold bytes for which no wake-up is still to come.
	arrived atomic.Bool
	// emptied says that the latest read took all that there was.
	emptied bool
	// grownAhead doubles with each read that is filled, and is zero if none has been since the lane was trimmed.
	grownAhead int
	large      bool // the latest frame's body was too large for the sender to batch

	hasTrailer bool // the present frame's trailer has not been read
	bodyLeft   int  // of such a frame
	padding    int  // that is left of the present frame
}

func (r *receiver) ahead() int {
	if r.large {
		r.grownAhead = min(r.grownAhead, readAhead)
	}
	return max(r.grownAhead, idleRead)
}

func (r *receiver) hasBuffered() bool { return len(r.unread) >= max(r.wanted, 1) }

func (l *lane) Next() ([]byte, int, error) {
	l.skipPadding()
	if len(l.unread) == 0 && l.emptied {
		// Reading again at once would find nothing, and delay the answer to the frame before. At
		// worst it would find the connection's end, which the next heartbeat finds instead.
		l.emptied = false
		return nil, 0, nil
	}
	if ok, err := l.buffer(l.padding + prefixSize); !ok {
		return nil, 0, err
	}
	l.skipPadding()
	p, err := parsePrefix(l.unread)
	if err != nil {
		return nil, 0, err
	}
	end := prefixSize + p.head
	if ok, err := l.buffer(end + p.gap); !ok {
		return nil, 0, err
	}
	head := l.unread[prefixSize:end]
	l.unread, l.wanted = l.unread[end+p.gap:], 0
	l.hasTrailer, l.bodyLeft, l.padding, l.large = p.hasTrailer, p.body, p.padding(), p.body > batchBelow
	return head, p.body, nil
}

func (r *receiver) skipPadding() {
	n := min(r.padding, len(r.unread))
	r.unread, r.padding = r.unread[n:], r.padding-n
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

// worthUnpacking reports whether a body should come through the buffer.
func (l *lane) worthUnpacking(into [][]byte, size int, mode memcopy.Mode) bool {
	return l.socket.copies() || worthPacking(into, size) || (mode == memcopy.Streamed && size < len(into)*streamBelow)
}

func (l *lane) readBody(into [][]byte, size int, mode memcopy.Mode) (int, error) {
	if len(l.unread) == 0 {
		if !l.worthUnpacking(into, size, mode) {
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
	if len(l.in) < alignment+buffered {
		l.in = make([]byte, alignment+max(buffered, min(2*len(l.in), unpackSize)))
	}
	in := l.in[(l.received+uint(size-len(l.unread)))%alignment:] // each byte lies in its line as it does in the stream
	kept := copy(in, l.unread)
	l.pieces = append(append(l.pieces[:0], into...), in[kept:buffered])
	if l.arrived.Load() {
		l.arrived.Store(false)
	}
	n, err := l.socket.read(l.pieces)
	clear(l.pieces)

	full := n == size+buffered-kept
	l.emptied = n > 0 && !full
	if full {
		l.grownAhead = min(max(2*l.grownAhead, readAhead), maxReadAhead)
		l.arrived.Store(true)
	} else if n > 0 && n < size { // it may have stopped at a fault
		l.arrived.Store(true)
	}
	l.unread, l.received = in[:kept+max(n-size, 0)], l.received+uint(n)
	return min(n, size), err
}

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
