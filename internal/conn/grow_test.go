package conn

import (
	"context"
	"errors"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// keptLinks accepts every dialer, and passes its link on.
type keptLinks chan Link

func (keptLinks) WantsBulkLanes() bool { return true }

func (k keptLinks) Answer(context.Context, Incoming) (Answer, error) {
	return Answer{Reply: wire.Joined{Session: "session"}, Install: func(link Link) error {
		defer func() { k <- link }()
		return greet(link)
	}}, nil
}

// connect returns both ends of a link, which last as long as the test.
func connect(t *testing.T, dialer *Manager, where string, accepted keptLinks) (near, far Link) {
	Check(t, dialer.Connect(Context(t), where, func(ctx context.Context, out *Outgoing) (err error) {
		_, near, err = out.Join(ctx, wire.Join{}, (*transport.Link).Close)
		return err
	}))
	far = Await(t, accepted, "the acceptor's end")
	t.Cleanup(near.Close)
	t.Cleanup(far.Close)
	return near, far
}

// limitedTCP has the given limit on lanes.
type limitedTCP struct {
	tcp.Transport
	lanes int
}

func (l limitedTCP) MaxLanes(int) int { return l.lanes }

// growable returns a link whose acceptor passes its new lanes on.
func growable(t *testing.T, change func(*Config), dialerLimit, acceptorLimit int) (near, far Link, added <-chan transport.Lane, stop func()) {
	accepted, lanes := make(keptLinks, 1), make(chan transport.Lane, acceptorLimit)
	acceptor := newManagerOf(t, accepted, nil, limitedTCP{lanes: acceptorLimit})
	near, far = connect(t, newManagerOf(t, anySession{}, change, limitedTCP{lanes: dialerLimit}), acceptor.Ticket(), accepted)
	return near, far, lanes, far.Grower.Accept(func(lane transport.Lane) { lanes <- lane }, transport.Lane.Close)
}

func TestALinkGrowsToTheLowerLimitAndNoFurther(t *testing.T) {
	for _, limits := range [][2]int{{3, 33}, {33, 3}} {
		near, far, added, stop := growable(t, nil, limits[0], limits[1])
		if len(near.Lanes) != 1 || near.MaxLanes != 3 || far.MaxLanes != 3 || !near.Grower.Dials() || far.Grower.Dials() {
			t.Fatalf("the ends are %+v and %+v", near.Link, far.Link)
		}
		WantError(t, ErrOf(near.Grower.Dial(Cancelled())), nil) // which must not count
		for range 2 {
			Must(near.Grower.Dial(Context(t))).Close()
			Await(t, added, "the acceptor's lane").Close()
		}
		WantError(t, ErrOf(near.Grower.Dial(Context(t))), errs.ErrLimit)
		near.Grower.(*grower).room.Add(1) // as a dialer that breaks the rules
		WantError(t, ErrOf(near.Grower.Dial(Context(t))), errs.ErrLimit, "the peer says")
		stop()
		WantError(t, ErrOf(near.Grower.Dial(Context(t))), errs.ErrDenied, "belongs to no link")
	}
}

func TestALaneThatItsDialerDoesNotConfirmIsNotTaken(t *testing.T) {
	near, far, added, stop := growable(t, nil, 2, 2)
	defer stop()
	setup := near.Grower.(*grower).setup
	conn := Must(setup.dial(Context(t), setup.connect))
	Must(wire.Receive[wire.Ready](conn))
	conn.Drop()
	Eventually(t, "its room to be given back", func() bool { return far.Grower.(*grower).room.Load() == 1 })
	WantPending(t, added, "a lane")
}

func TestAnEncryptedLinkTakesOnlyEncryptedLanes(t *testing.T) {
	near, _, added, stop := growable(t, func(c *Config) { c.Encryption = handshake.EncryptionOn }, 3, 3)
	defer stop()
	Must(near.Grower.Dial(Context(t))).Close()
	Await(t, added, "the acceptor's lane").Close()
	near.Grower.(*grower).setup.policy = handshake.Policy{}
	WantError(t, ErrOf(near.Grower.Dial(Context(t))), errs.ErrDenied, "the link is encrypted")
}

// A bootstrapped transport opens a stream while its link is set up, as RDMA does. This one opens it in the clear.
type bootstrapped struct{}

func (bootstrapped) Name() string    { return "bootstrapped" }
func (bootstrapped) Address() string { return "" }
func (bootstrapped) Close()          {}

func (bootstrapped) Dial(ctx context.Context, s transport.Setup, _ string) (*transport.Link, error) {
	s.(*setup).policy = handshake.Policy{}
	stream, err := s.DialStream(ctx)
	if err != nil {
		return nil, err
	}
	return nil, errors.Join(ErrOf(wire.Receive[wire.Ready](stream)), stream.Close())
}

type bootstrapListener struct {
	bootstrapped
	setup transport.Setup
}

func (b bootstrapped) Listen(s transport.Setup) (transport.Listener, error) {
	return bootstrapListener{b, s}, nil
}

func (l bootstrapListener) Accept(ctx context.Context) (*transport.Link, error) {
	stream, err := l.setup.AcceptStream(ctx)
	if err == nil {
		err = errors.Join(errors.New("the stream was taken"), stream.Close())
	}
	return nil, err
}

func TestAnEncryptedLinkTakesOnlyEncryptedStreamsDuringItsSetUp(t *testing.T) {
	acceptor := newManagerOf(t, anySession{}, nil, bootstrapped{})
	dialer := newManagerOf(t, anySession{}, func(c *Config) { c.Encryption = handshake.EncryptionOn }, bootstrapped{})
	WantError(t, dialer.Connect(Context(t), acceptor.Ticket(), join), ErrNoTransport, "the link is encrypted")
}
