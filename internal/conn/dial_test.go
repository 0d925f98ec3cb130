package conn

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestAnAcceptorThatNamesNoSessionIsRefused(t *testing.T) {
	dialer, acceptor := newManager(t, nil), newManager(t, nil)
	listener := Closing(t, Must(net.Listen("tcp", "127.0.0.1:0")))
	answered := Begin(func() error {
		conn := Must(handshake.Accept(context.Background(), Must(listener.Accept()), acceptor.policy, acceptor.findKey))
		defer conn.Drop()
		return errors.Join(conn.Introduce(acceptor.config.Self), wire.Send(conn, acceptor.listTransports(conn)),
			ErrOf(conn.Identify()), ErrOf(wire.Receive[wire.Join](conn)), wire.Send(conn, wire.Joined{}))
	})
	at := Must(dialer.ParseTarget(acceptor.Ticket()))
	at.Addresses = []string{listener.Addr().String()}
	WantError(t, dialer.ConnectTarget(Context(t), at, join), errs.ErrProtocol, "not for the session")
	Check(t, <-answered)
}
