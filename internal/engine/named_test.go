package engine

import (
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/directory"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// A fickleDirectory can stop asking for a credential.
type fickleDirectory struct {
	directory.Directory
	private bool
}

func (d *fickleDirectory) Private() bool { return d.private }

// A distant connection claims to lead to another host.
type distant struct{ net.Conn }

func (distant) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

func TestAListedKeyCountsBetweenHostsOnlyWhileTheDirectoryIsPrivate(t *testing.T) {
	ctx, names := Context(t), &fickleDirectory{private: true}
	a := newAgentWith(t, func(c *Config) { c.Listen, c.Directory = NoListen, names })
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	admit := func(dialer, acceptor handshake.Policy) error {
		near, far := Must(net.Dial("tcp", listener.Addr().String())), Must(listener.Accept())
		defer near.Close()
		defer far.Close()
		accepted := Begin(func() error { return ErrOf(handshake.Accept(ctx, distant{far}, acceptor, a.findKey)) })
		defer Await(t, accepted, "the acceptor") //nolint:errcheck // the dialer hears it too
		return ErrOf(handshake.Dial(ctx, distant{near}, dialer, handshake.Credential{Kind: handshake.Listed, Key: a.listedKey}))
	}
	Check(t, admit(a.policy, a.policy))
	names.private = false
	WantError(t, admit(a.policy, handshake.Policy{}), errs.ErrDenied, "set FERRY_SECRET")
	WantError(t, admit(handshake.Policy{}, a.policy), errs.ErrDenied, "set FERRY_SECRET")
}
