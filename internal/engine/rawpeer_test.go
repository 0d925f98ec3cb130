package engine

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file has the fixtures for the tests of misbehaving peers.

// A fixture is a target on one real transport, and a bystander that keeps the rules.
type fixture struct {
	*target
	transport transport.Transport

	bystander          *Peer
	sent, fetched      []byte
	sending, receiving *Request
	rounds             byte
}

func onRealTransports(t *testing.T, test func(*testing.T, transport.Transport)) {
	t.Run("tcp", func(t *testing.T) { test(t, tcp.Transport{}) })
	if runtime.GOOS == "linux" {
		t.Run("shm", func(t *testing.T) { test(t, shm.Transport{}) })
	}
}

func newFixture(t *testing.T, over transport.Transport, peerTimeout time.Duration) *fixture {
	owner := Must(NewAgent(Config{
		Name: "owner", Listen: "127.0.0.1:0", PeerTimeout: peerTimeout, Logger: slog.New(slog.DiscardHandler),
		Transports: []transport.Transport{over}, Limits: DefaultLimits,
	}))
	const size = wire.MaxBody + zoneSize // more than one chunk on any transport
	s := &fixture{target: newTarget(t, owner), transport: over, sent: make([]byte, size), fetched: make([]byte, size)}
	whole := func(r *Region) *list.List { return list.Range(r.Region, 0, size) }
	share := Must(owner.Share(whole(Must(owner.Alloc(size))), ShareOptions{Readable: true, Writable: true}))

	a := newAgent(t, over)
	s.bystander = Must(a.Connect(Context(t), owner.Ticket()))
	remote := whole(Must(s.bystander.Open(Context(t), share.Name())))
	s.sending = Must(a.Prepare(remote, whole(Must(a.Register(s.sent)))))
	s.receiving = Must(a.Prepare(whole(Must(a.Register(s.fetched))), remote))
	return s
}

// undisturbedBy starts a write of the bystander's before misbehave, and reads it back afterwards.
func (s *fixture) undisturbedBy(t *testing.T, misbehave func()) {
	t.Helper()
	s.rounds++
	copy(s.sent, Noise(s.rounds, len(s.sent)))
	k := s.bystander.currentLink()
	Check(t, s.sending.Start(Context(t), nil))
	defer func() { _ = s.sending.Wait() }() // if misbehave ends the test, later ones may still use the fixture
	misbehave()
	Check(t, s.sending.Wait())
	Check(t, s.receiving.perform(Context(t), ApplicationChannel, nil))
	WantBytes(t, s.fetched, s.sent)
	if s.bystander.currentLink() != k {
		t.Fatal("the bystander's link was broken")
	}
}

// A rawPeer is a peer that is admitted like any other, but has no engine: the test uses its lanes directly.
type rawPeer struct {
	t       *testing.T
	fixture *fixture
	conn    *handshake.Conn
	offer   wire.Offer
	self    *handshake.Self

	lanes []transport.Lane
	conns []net.Conn // under the lanes
	seen  *Peer      // as the owner has it
}

func (s *fixture) ticketKey() []byte {
	ticket := Must(wire.ParseTicket(s.Ticket()))
	return ticket.Key[:]
}

// handshake goes as far as the owner's offer of a transport.
func (s *fixture) handshake(t *testing.T) *rawPeer {
	p := &rawPeer{t: t, fixture: s, self: Must(handshake.NewSelf("raw", 30*time.Second))}
	ticket := handshake.Credential{Kind: handshake.Ticket, Key: s.ticketKey()}
	p.conn = Must(handshake.Dial(Context(t), Must(net.Dial("tcp", s.Addr())), handshake.Policy{}, ticket))
	t.Cleanup(p.conn.Drop)
	Must(p.conn.Identify())
	Must(wire.Receive[wire.Transports](p.conn))
	Check(t, p.conn.Introduce(p.self))
	Check(t, wire.Send(p.conn, wire.Join{}))
	Must(wire.Receive[wire.Joined](p.conn))
	p.try()
	return p
}

func (p *rawPeer) try() {
	Check(p.t, wire.Send(p.conn, wire.Try{Transport: p.fixture.transport.Name(), MaxLanes: 2}))
	p.offer = Must(wire.Receive[wire.Offer](p.conn))
	if _, ok := p.fixture.transport.(transport.Streamer); ok {
		Check(p.t, p.conn.AwaitMore())
	}
}

// dial makes the raw peer's end of the link, with a bulk lane on TCP.
func (p *rawPeer) dial() *transport.Link {
	confirm := func(conn net.Conn) {
		Check(p.t, errors.Join(wire.Send(conn, wire.Ready{}), ErrOf(wire.Receive[wire.Ready](conn))))
	}
	streamer, ok := p.fixture.transport.(transport.Streamer)
	if !ok {
		defer confirm(p.conn)
		return Must(p.fixture.transport.(transport.Connector).Dial(Context(p.t), p, p.offer.Address))
	}
	p.conns = append(p.conns, Must(p.conn.Detach()))
	raw, bulk := streamer.Link(p.conns[0]), Must(p.DialStream(Context(p.t)))
	confirm(bulk)
	raw.Lanes = append(raw.Lanes, streamer.Lane(bulk))
	return raw
}

// link finishes the set-up, and waits for the credit that the owner starts with.
func (p *rawPeer) link() *rawPeer {
	raw := p.dial()
	p.t.Cleanup(raw.Close)
	for _, lane := range raw.Lanes {
		lane.OnReady(func() {})
	}
	p.lanes, p.seen = raw.Lanes, p.fixture.peerOf(p.self.Instance)
	p.expect(wire.OpCredit)
	return p
}

// A rawPeer is the [transport.Setup] of its own link.

func (p *rawPeer) SocketDir() socketdir.Dir { return "" }
func (p *rawPeer) WantsBulkLanes() bool     { return true }
func (p *rawPeer) HasFallback() bool        { return false }

func (p *rawPeer) AcceptStream(context.Context) (net.Conn, error) { return nil, errors.ErrUnsupported }

func (p *rawPeer) DialStream(ctx context.Context) (net.Conn, error) {
	conn := Must(net.Dial("tcp", p.fixture.Addr()))
	return conn, p.Authenticate(ctx, conn)
}

func (p *rawPeer) Authenticate(ctx context.Context, conn net.Conn) error {
	p.conns = append(p.conns, conn)
	admitted, err := handshake.Dial(ctx, conn, handshake.Policy{}, p.credential())
	if err != nil {
		return err
	}
	return ErrOf(admitted.Detach())
}

func (p *rawPeer) credential() handshake.Credential {
	return handshake.Credential{Kind: handshake.Stream, Setup: p.offer.Setup, Key: p.conn.Key}
}

// send returns once the frames have left, or the raw peer has been dropped.
func (p *rawPeer) send(frames ...rawFrame) {
	for _, f := range frames {
		lane := p.lanes[f.lane]
		Eventually(p.t, "room to send", func() bool { return p.seen.Err() != nil || lane.CanSend(f.size) })
		if p.seen.Err() != nil {
			return
		}
		_ = lane.Send(&transport.Frame{Head: f.head, Body: [][]byte{foreignBytes[:f.size]}, Size: f.size, Urgent: true})
		Eventually(p.t, "a frame to leave", func() bool {
			lane.Flush()
			return p.seen.Err() != nil || lane.CanSend(0)
		})
	}
}

// expect reads the first lane as far as the head of a frame with the given operation.
func (p *rawPeer) expect(op wire.Op) {
	Eventually(p.t, "a frame from the owner", func() bool {
		head, _, err := p.lanes[0].Next()
		Check(p.t, err)
		return head != nil && wire.Op(head[0]) == op
	})
}

// writeRaw goes round the first lane: into its stream on TCP, and to its doorbell on shared memory.
func (p *rawPeer) writeRaw(b []byte) { _, _ = p.conns[0].Write(b) } // the owner may have hung up already

func (p *rawPeer) wantDropped(cause string) {
	p.t.Helper()
	Await(p.t, p.seen.Done(), "the peer to be dropped")
	WantError(p.t, p.seen.Err(), errs.ErrPeerLost, cause)
}
