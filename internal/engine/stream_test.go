package engine

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// dialStream opens a connection to where the owner expects the streams of the raw peer's set-up.
func (p *rawPeer) dialStream() net.Conn {
	network, address := "tcp", p.fixture.Addr()
	if p.fixture.transport.Name() == "shm" {
		network, address = "unix", p.offer.Address
	}
	conn := Must(net.Dial(network, address))
	p.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (p *rawPeer) claim(setup string, key []byte) error {
	return ErrOf(handshake.Dial(Context(p.t), p.dialStream(), handshake.Policy{}, handshake.Credential{Kind: handshake.Stream, Setup: setup, Key: key}))
}

// A recorder records a dialer's preamble and its proof, and keeps the proof from arriving.
type recorder struct {
	net.Conn
	recording bytes.Buffer
}

var errIntercepted = errors.New("intercepted")

func (w *recorder) Write(p []byte) (int, error) {
	w.recording.Write(p)
	if w.recording.Len() > len(p) {
		return 0, errIntercepted
	}
	return w.Conn.Write(p)
}

func TestAStreamThatDoesNotBelongIsRefusedAndDisturbsNothing(t *testing.T) {
	onRealTransports(t, func(t *testing.T, over transport.Transport) {
		s := newFixture(t, over, Patience)
		for name, connect := range map[string]func(p *rawPeer) error{
			"wrong key":            func(p *rawPeer) error { return p.claim(p.offer.Setup, Noise(1, 32)) },
			"no key":               func(p *rawPeer) error { return p.claim(p.offer.Setup, nil) },
			"the ticket's key":     func(p *rawPeer) error { return p.claim(p.offer.Setup, s.ticketKey()) },
			"no set-up and no key": func(p *rawPeer) error { return p.claim("", nil) },
			"another peer's key":   func(p *rawPeer) error { return p.claim(p.offer.Setup, s.handshake(p.t).conn.Key) },
			"another peer's set-up": func(p *rawPeer) error {
				other := s.handshake(p.t)
				defer other.link()
				return p.claim(other.offer.Setup, p.conn.Key)
			},
			"ended set-up": func(p *rawPeer) error {
				ended := p.offer.Setup
				if _, ok := over.(transport.Streamer); ok { // where it lasts as long as its link
					other := s.handshake(p.t)
					s.peerOf(other.self.Instance).Close()
					return p.claim(other.offer.Setup, other.conn.Key)
				}
				Check(p.t, wire.Refuse(p.conn, errors.New("the first attempt failed")))
				Must(wire.Receive[wire.Ready](p.conn))
				p.try()
				return p.claim(ended, p.conn.Key)
			},
			"replay": func(p *rawPeer) error {
				rec := &recorder{Conn: p.dialStream()}
				WantError(p.t, ErrOf(handshake.Dial(Context(p.t), rec, handshake.Policy{}, p.credential())), errIntercepted)
				conn := p.dialStream()
				Must(conn.Write(rec.recording.Bytes()))
				Must(io.ReadFull(conn, make([]byte, 8))) // the preamble
				Must(wire.Receive[wire.Challenge](conn))
				return ErrOf(wire.Receive[wire.Welcome](conn))
			},
		} {
			t.Run(name, func(t *testing.T) {
				p := s.handshake(t)
				s.undisturbedBy(t, func() {
					if err := connect(p); !wire.IsRefusal(err) || !errors.Is(err, errs.ErrDenied) {
						t.Fatalf("got %v", err)
					}
				})
				p.link().send(readFrame(0, readOnlyID, 0, 8))
				p.expect(wire.OpReply)
			})
		}
	})
}
