package e2e

import (
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func ticketAt(agent *ferry.Agent, addresses ...string) string {
	return strings.Replace(agent.Ticket(), agent.Addr(), strings.Join(addresses, ","), 1)
}

func TestAddressesThatAreSilentDeadOrSomeoneElsesDoNotHoldUpTheRightOne(t *testing.T) {
	ctx, owner, other := Context(t), newAgent(t, "owner", ferry.Config{}), newAgent(t, "other", ferry.Config{})
	dialer := newAgent(t, "dialer", ferry.Config{PeerTimeout: time.Hour})
	silent, dead := Must(net.Listen("tcp", "127.0.0.1:0")), Must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	Check(t, dead.Close())
	if err := ErrOf(dialer.Connect(ctx, ticketAt(owner, dead.Addr().String(), other.Addr()))); !errors.Is(err, ferry.ErrPeerLost) {
		t.Errorf("with the agent down and another on loopback, got %v", err)
	}
	if peer := Must(dialer.Connect(ctx, ticketAt(owner, silent.Addr().String(), dead.Addr().String(), other.Addr(), owner.Addr()))); peer.Name() != "owner" {
		t.Errorf("reached %q", peer.Name())
	}
}

func TestABrokenLinkIsMadeAgainByAnotherAddress(t *testing.T) {
	config := tcpOnly()
	config.PeerTimeout = time.Hour
	owner, other := newAgent(t, "owner", config), newAgent(t, "other", config)
	first := newProxy(t, owner.Addr())
	spare := newProxy(t, owner.Addr())
	spare.StallAfter(0)
	p := conformance.Connect(t, newAgent(t, "dialer", config), ticketAt(owner, first.Addr(), other.Addr(), spare.Addr()))
	first.StallAfter(0)
	spare.Resume()
	for connection := range first.Connections() {
		first.Reset(connection)
	}
	Eventually(t, "a new link", func() bool { return p.Peer.Notify(p.Ctx, nil) == nil || p.Peer.Err() != nil })
	Check(t, p.Peer.Err())
}

func TestTheAdvertisedAddressesAreTheTickets(t *testing.T) {
	forward := Must(net.Listen("tcp", "127.0.0.1:0"))
	Check(t, forward.Close())
	agent := newAgent(t, "owner", ferry.Config{Advertise: []string{forward.Addr().String(), "localhost"}})
	_, port, _ := net.SplitHostPort(agent.Addr())
	if want := "/" + forward.Addr().String() + ",localhost:" + port + "/"; !strings.Contains(agent.Ticket(), want) {
		t.Fatalf("the ticket does not have %s", want)
	}
	Must(newAgent(t, "dialer", ferry.Config{}).Connect(Context(t), agent.Ticket()))
	WantError(t, ErrOf(ferry.NewAgent("bad", ferry.Config{Advertise: []string{"0.0.0.0"}})), ferry.ErrRange, `cannot advertise "0.0.0.0"`)
}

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
