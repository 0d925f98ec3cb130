package tcp

import (
	"crypto/tls"
	"errors"
	"os"

	"github.com/ferry-xfer/ferry/internal/transport"
)

// tlsBatch is how much is encrypted for one system call, and the most that one receives. It stays in the cache.
const tlsBatch = 128 << 10

// A tlsSocket runs TLS on the caller's goroutine, over a raw socket. It is given only a lane's own buffers, so the
// user's memory is gathered and scattered as for any packed body.
type tlsSocket struct {
	*rawSocket
	conn    *tls.Conn
	records records
	// sealed is how many bytes at the start of the next write are in records already. They count as taken only
	// once their records have left, so that the lane knows to wait for room.
	sealed int
}

func newTLSSocket(conn *tls.Conn) socket {
	underlay, ok := conn.NetConn().(*transport.Underlay)
	if !ok {
		return newGenericSocket(conn)
	}
	raw := newRawSocket(underlay.Conn)
	if raw == nil {
		return newGenericSocket(conn)
	}
	s := &tlsSocket{rawSocket: raw, conn: conn, records: records{socket: raw}}
	underlay.Records = &s.records
	return s
}

func (*tlsSocket) vectored() bool { return false }

func (s *tlsSocket) read(into [][]byte) (total int, _ error) {
	s.records.emptied = false
	for _, piece := range into {
		for len(piece) > 0 {
			n, err := s.conn.Read(piece)
			piece, total = piece[n:], total+n
			switch {
			case err == nil:
			case total > 0 || errors.Is(err, os.ErrDeadlineExceeded): // TLS gives a real error again at the next read
				return total, nil
			default:
				return 0, err
			}
		}
	}
	return total, nil
}

func (s *tlsSocket) write(from [][]byte, size int) (taken int) {
	plain := from[0]
	for s.records.flush() {
		taken, s.sealed = taken+s.sealed, 0
		if taken == size {
			break
		}
		s.sealed = min(size-taken, tlsBatch)
		if _, err := s.conn.Write(plain[taken:][:s.sealed]); err != nil {
			s.shutDown()
		}
	}
	return taken
}

func (s *tlsSocket) trim() {
	s.rawSocket.trim()
	if len(s.records.unread) == 0 {
		s.records.in, s.records.unread = nil, nil
	}
	if len(s.records.out) == 0 {
		s.records.out = nil
	}
}

// records is what TLS reads and writes in place of the connection. It never waits.
type records struct {
	socket *rawSocket
	piece  [1][]byte // scratch for one system call

	in, unread []byte
	emptied    bool // the latest system call took all that there was

	out  []byte
	sent int // of out
}

// Read fails as a read past its deadline does if nothing has come, which TLS can resume from.
func (r *records) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && !r.emptied {
		if err := r.receive(); err != nil {
			return 0, err
		}
	}
	if len(r.unread) == 0 {
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// receive starts with a small buffer, so that a lane with only heartbeats stays small.
func (r *records) receive() error {
	if r.in == nil {
		r.in = make([]byte, idleRead)
	}
	r.piece[0] = r.in
	n, err := r.socket.read(r.piece[:])
	r.piece[0], r.unread, r.emptied = nil, r.in[:n], n < len(r.in)
	if !r.emptied && n < tlsBatch {
		r.in = make([]byte, 16*n)
	}
	return err
}

// Write is bounded, since a peer can make TLS answer by itself, and then not read the answers.
func (r *records) Write(p []byte) (int, error) {
	if len(r.out) > 2*tlsBatch {
		return 0, errors.New("too many TLS records are waiting to be sent")
	}
	r.out = append(r.out, p...)
	return len(p), nil
}

// flush reports whether the socket has taken all that was written.
func (r *records) flush() bool {
	if rest := r.out[r.sent:]; len(rest) > 0 {
		r.piece[0] = rest
		r.sent += r.socket.write(r.piece[:], len(rest))
		r.piece[0] = nil
	}
	if r.sent < len(r.out) {
		return false
	}
	r.out, r.sent = r.out[:0], 0
	return true
}
