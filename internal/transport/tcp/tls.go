package tcp

import (
	"cmp"
	"crypto/tls"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tlsrecord"
)

const (
	// tlsBatch is how much is encrypted for one system call, and the most that one receives. It stays in the cache.
	tlsBatch = 8 * (tlsrecord.MaxContent + tlsrecord.Overhead)
	// tlsGrowth takes a buffer from idleRead to tlsBatch in two steps.
	tlsGrowth = 17
)

// The exporter's labels for the traffic secret of each direction (RFC 8446, section 7.5).
const (
	dialerLabel   = "EXPERIMENTAL ferry dialer traffic"
	acceptorLabel = "EXPERIMENTAL ferry acceptor traffic"
)

// A tlsSocket seals and opens records on the caller's goroutine. It gathers the user's memory straight into a record, and
// opens only into a lane's own buffer, so no byte reaches the user before it is known to be authentic.
type tlsSocket struct {
	socket
	piece [1][]byte // scratch for one call
	err   error     // for every read, once there has been one

	sealer *tlsrecord.Sealer // nil once nothing more may be sent
	copier memcopy.Copier
	out    []byte // records, of which the socket has taken the first sent bytes
	sent   int
	// bulk makes each frame leave in one call, which costs the least. Otherwise it leaves a batch at a time, so that the
	// receiver can begin sooner.
	bulk bool

	opener *tlsrecord.Opener
	in     []byte
	sealed []byte // the part of in that has not been opened
	opened []byte // the part that has, and did not fit in a read
	filled bool   // the latest system call filled in
}

// newTLSSocket takes the connection over from crypto/tls, as its other end does too. One exception is FIPS 140 mode. The other is
// ChaCha20, which TLS chooses if either end lacks AES instructions, and which the standard library has only inside crypto/tls.
func newTLSSocket(conn *tls.Conn) socket {
	state := conn.ConnectionState()
	underlay, ok := conn.NetConn().(*transport.Underlay)
	if !ok || state.NegotiatedProtocol != transport.OwnRecords || state.CipherSuite != tlsrecord.Suite {
		return newGenericSocket(conn)
	}
	ours, theirs := acceptorLabel, dialerLabel
	if underlay.Dialed {
		ours, theirs = theirs, ours
	}
	s := &tlsSocket{socket: newPlainSocket(underlay.TakeOver())}
	sendSecret, sendErr := state.ExportKeyingMaterial(ours, nil, tlsrecord.SecretSize)
	receiveSecret, receiveErr := state.ExportKeyingMaterial(theirs, nil, tlsrecord.SecretSize)
	s.err = cmp.Or(sendErr, receiveErr)
	if s.err == nil {
		s.err = s.setSecrets(sendSecret, receiveSecret)
	}
	return s
}

func (s *tlsSocket) setSecrets(send, receive []byte) error {
	sealer, sealErr := tlsrecord.NewSealer(send)
	opener, openErr := tlsrecord.NewOpener(receive)
	if err := errors.Join(sealErr, openErr); err != nil {
		return err
	}
	s.sealer, s.opener = sealer, opener
	return nil
}

func (*tlsSocket) copies() bool { return true }

// write takes everything up to a fault. The records that the socket has no room for are then the private copy.
func (s *tlsSocket) write(from [][]byte, size int) (taken int) {
	for inBatches := !s.bulk; taken < size; {
		if !s.updateKeyIfDue() {
			return size
		}
		var content []byte
		s.out, content = tlsrecord.Reserve(s.out, min(size-taken, tlsrecord.MaxContent))
		if s.copier.Gather(content, from, memcopy.Cached) != nil {
			break
		}
		s.out = s.sealer.Seal(s.out, len(content))
		from, taken = memcopy.Advance(from, len(content)), taken+len(content)
		// A short last record is not worth a call of its own.
		if inBatches && len(s.out) >= tlsBatch && size-taken >= tlsrecord.MaxContent {
			inBatches = s.flush()
		}
	}
	return taken
}

// updateKeyIfDue reports whether there is a key for the next record.
func (s *tlsSocket) updateKeyIfDue() bool {
	if s.sealer == nil {
		return false
	}
	var err error
	s.out, err = s.sealer.UpdateKeyIfDue(s.out)
	if err != nil {
		s.sealer, s.err = nil, err
	}
	return err == nil
}

func (s *tlsSocket) flush() bool {
	if rest := s.out[s.sent:]; len(rest) > 0 {
		s.piece[0] = rest
		s.sent += s.socket.write(s.piece[:], len(rest))
		s.piece[0] = nil
	}
	if s.sent < len(s.out) {
		return false
	}
	s.out, s.sent = s.out[:0], 0
	return true
}

// read is given one piece. It stops short only once the socket is empty and no whole record is left.
func (s *tlsSocket) read(into [][]byte) (total int, _ error) {
	for room, mayHaveMore := into[0], true; total < len(room) && s.err == nil; {
		if len(s.opened) > 0 {
			n := copy(room[total:], s.opened)
			s.opened, total = s.opened[n:], total+n
			continue
		}
		var record []byte
		record, s.err = tlsrecord.Cut(s.sealed)
		switch {
		case s.err != nil:
		case record != nil:
			total += s.open(record, room[total:])
		case mayHaveMore:
			mayHaveMore = s.receive()
		default:
			return total, nil
		}
	}
	if total > 0 {
		return total, nil
	}
	return 0, s.err
}

// open returns how many bytes it has put in room.
func (s *tlsSocket) open(record, room []byte) int {
	data, inRoom, err := s.opener.Open(record, room)
	s.sealed, s.err = s.sealed[len(record):], err
	if inRoom {
		return len(data)
	}
	s.opened = data
	return 0
}

// receive reads behind the part of a record that is left, and reports whether that filled the buffer. The buffer starts
// small, so that a lane with only heartbeats stays small.
func (s *tlsSocket) receive() (filled bool) {
	if s.in == nil {
		s.in = make([]byte, idleRead)
	} else if s.filled && len(s.in) < tlsBatch {
		s.in = make([]byte, min(tlsGrowth*len(s.in), tlsBatch))
	}
	kept := copy(s.in, s.sealed)
	s.piece[0] = s.in[kept:]
	n, err := s.socket.read(s.piece[:])
	s.piece[0], s.sealed, s.err = nil, s.in[:kept+n], err
	s.filled = kept+n == len(s.in)
	return s.filled
}

func (s *tlsSocket) trim() {
	s.socket.trim()
	s.copier = memcopy.Copier{}
	if len(s.sealed)+len(s.opened) == 0 {
		s.in, s.sealed, s.opened = nil, nil, nil
	}
	if len(s.out) == 0 {
		s.out = nil
	}
}
