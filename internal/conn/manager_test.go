package conn

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// anySession accepts every dialer, and closes its link.
type anySession struct{}

func (anySession) WantsBulkLanes() bool { return true }

func (anySession) Answer(context.Context, Incoming) (Answer, error) {
	return Answer{Reply: wire.Joined{Session: "session"}, Install: func(link Link) error {
		defer link.Close()
		return greet(link)
	}}, nil
}

// greet sends the frame that a dialer waits for.
func greet(link Link) error {
	lane := link.Lanes[0]
	lane.OnReady(func() {})
	defer lane.Flush()
	return lane.Send(&transport.Frame{Head: wire.Header{Op: wire.OpCredit}.Append(nil)})
}

// join is the dialer's counterpart of anySession.
func join(ctx context.Context, out *Outgoing) error {
	_, link, err := out.Join(ctx, wire.Join{}, (*transport.Link).Close)
	if err == nil {
		link.Close()
	}
	return err
}

// newManager starts one whose handshakes do not time out within a test. The change may be nil.
func newManager(t *testing.T, change func(*Config)) *Manager {
	return newManagerOf(t, anySession{}, change, tcp.Transport{})
}

func newManagerOf(t *testing.T, sessions Sessions, change func(*Config), transports ...transport.Transport) *Manager {
	config := Config{
		Self: Must(handshake.NewSelf("agent", time.Hour)), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler), MaxHandshakes: 1024,
	}
	if change != nil {
		change(&config)
	}
	var tasks guard.Guard
	m := Must(NewManager(t.Context(), &tasks, config, sessions))
	t.Cleanup(func() {
		Check(t, m.StopListening())
		tasks.Close()
	})
	Check(t, m.Start(transports))
	return m
}

// A changingDirectory can stop asking for a credential.
type changingDirectory struct {
	directory.Directory
	private bool
}

func (d *changingDirectory) Private() bool { return d.private }

// A remoteConn claims to lead to another host.
type remoteConn struct{ net.Conn }

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func TestAListedKeyCountsBetweenHostsOnlyWhileTheDirectoryIsPrivate(t *testing.T) {
	ctx, names := Context(t), &changingDirectory{private: true}
	m := newManager(t, func(c *Config) { c.Listen, c.Directory = NoListen, names })
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	admit := func(dialer, acceptor handshake.Policy) error {
		near, far := Must(net.Dial("tcp", listener.Addr().String())), Must(listener.Accept())
		defer near.Close()
		defer far.Close()
		accepted := Begin(func() error { return ErrOf(handshake.Accept(ctx, remoteConn{far}, acceptor, m.findKey)) })
		defer Await(t, accepted, "the acceptor") //nolint:errcheck // the dialer hears it too
		return ErrOf(handshake.Dial(ctx, remoteConn{near}, dialer, handshake.Credential{Kind: handshake.Listed, Key: m.listedKey}))
	}
	Check(t, admit(m.policy, m.policy))
	names.private = false
	WantError(t, admit(m.policy, handshake.Policy{}), errs.ErrDenied, "set FERRY_SECRET")
	WantError(t, admit(handshake.Policy{}, m.policy), errs.ErrDenied, "set FERRY_SECRET")
}
