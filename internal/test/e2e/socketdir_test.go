package e2e

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// The agents of this test have a link on TCP, which only one of them can make.
func TestAnAgentBehindASilentAddressIsFoundInTheSocketDirectory(t *testing.T) {
	if !Aside(t) {
		return
	}
	config := tcpOnly()
	config.SocketDir, config.PeerTimeout = ShortTempDir(t), 2*time.Second
	p, forward := newProxiedPair(t, config)
	silent := Must(net.Listen("tcp", "127.0.0.1:0"))
	back := conformance.Connect(t, p.Owner, strings.Replace(p.Initiator.Ticket(), p.Initiator.Addr(), silent.Addr().String(), 1))

	// That address never worked, so its refusal must not be taken for the peer's death.
	Check(t, silent.Close())
	forward.Reset(fault.Any)
	Check(t, back.Peer.Notify(p.Ctx, nil))
}
