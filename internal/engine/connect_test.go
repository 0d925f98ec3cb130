package engine

import (
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
)

// heldTCP calls a function before each link's end is made.
type heldTCP struct {
	tcp.Transport
	before func()
}

func (h heldTCP) Link(conn net.Conn) *transport.Link {
	h.before()
	return h.Transport.Link(conn)
}

func TestConnectFailsIfTheAcceptorCannotTakeTheLinkAtTheLastStep(t *testing.T) {
	offered, goOn := make(chan struct{}), make(chan struct{})
	acceptor, dialer := newAgent(t, heldTCP{before: func() { close(offered); <-goOn }}), newAgent(t)
	connected := Begin(func() error { return ErrOf(dialer.Connect(Context(t), acceptor.Ticket())) })
	Await(t, offered, "the Offer")
	closed := Begin(acceptor.Close)
	Eventually(t, "the acceptor to begin closing", acceptor.tasks.Closing)
	close(goOn)
	WantError(t, Await(t, connected, "Connect"), errs.ErrPeerLost)
	Check(t, Await(t, closed, "Close"))
}
