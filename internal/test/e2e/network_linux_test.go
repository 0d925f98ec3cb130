package e2e

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const (
	farPort = ":7400"
	farSize = 4 << 20
)

// acrossCables has an agent on the far host share a pool, and listen on every interface.
func acrossCables(t *testing.T, config ferry.Config, test func(*fault.Network, *conformance.Helper)) {
	t.Parallel()
	launcher := harnessOf(config).Launcher(t)
	if network, ok := fault.TwoHosts(t); ok {
		far := launcher.Start(t, network.Far(launcher.Command(t)), farPort)
		far.Share("pool", 1, farSize)
		test(network, far)
	}
}

func wantPool(t *testing.T, p *conformance.Pair) {
	t.Helper()
	got := make([]byte, farSize)
	Check(t, p.Copy(p.Local(got).All(), Must(p.Peer.Open(p.Ctx, "pool")).All()))
	WantBytes(t, got, Noise(1, farSize))
}

// With this timeout, an address that is waited for outlasts the test's patience.
var longTimeout = ferry.Config{PeerTimeout: time.Hour}

func TestAHostIsReachedByWhicheverOfItsInterfacesWorks(t *testing.T) {
	acrossCables(t, longTimeout, func(network *fault.Network, far *conformance.Helper) {
		if !strings.Contains(far.Ticket, "/10.1.0.2:7400,10.2.0.2:7400,127.0.0.1:7400/") {
			t.Fatalf("the ticket is %s", far.Ticket)
		}
		// On this host, the ticket's last address leads to someone else.
		bystander := newAgent(t, "bystander", ferry.Config{Listen: farPort})
		for cable := 1; cable <= 2; cable++ {
			network.Cut(cable)
			p := conformance.Connect(t, newAgent(t, "near", longTimeout), far.Ticket)
			wantPool(t, p)
			WantError(t, p.Peer.Fallback(), nil, "shm: ")
			network.Heal(cable)
		}
		network.Cut(1)
		network.Cut(2)
		WantError(t, ErrOf(newAgent(t, "near", ferry.Config{PeerTimeout: time.Second}).Connect(Context(t), far.Ticket)), ferry.ErrPeerLost, "no answer")
		if peers := bystander.Peers(); len(peers) != 0 {
			t.Errorf("the bystander has been joined by %q", peers[0].Name())
		}
	})
}

func TestTCPBetweenHostsIsEncryptedUnlessBothSidesTurnItOff(t *testing.T) {
	off := ferry.Config{Encryption: ferry.EncryptionOff}
	acrossCables(t, off, func(_ *fault.Network, far *conformance.Helper) {
		for want, config := range map[bool]ferry.Config{true: {}, false: off} {
			p := conformance.Connect(t, newAgent(t, "near", config), far.Ticket)
			wantPool(t, p)
			if p.Peer.Encrypted() != want {
				t.Errorf("Encrypted should be %v", want)
			}
		}
	})
}

func TestATicketHasTheAddressesThatCanBeReached(t *testing.T) {
	t.Parallel()
	network, ok := fault.TwoHosts(t)
	if !ok {
		return
	}
	network.IP("link set cable1 down", "route add default via 10.2.0.2", "link add first index 1000 type veth peer name last index 1001",
		"link set first up", "link set last up")
	for host := range 40 {
		network.IP(fmt.Sprintf("address add 10.96.0.%d/32 dev cable1", 1+host), fmt.Sprintf("address add 10.97.0.%d/32 dev first", 1+host))
	}
	network.IP("address add 10.98.0.1/24 dev last")
	config := ferry.Config{Listen: farPort}
	for _, name := range []string{"cable2", "first", "last"} {
		Eventually(t, "a carrier", func() bool { return Must(net.InterfaceByName(name)).Flags&net.FlagRunning != 0 })
	}
	agent := newAgent(t, "near", config)
	if ticket := agent.Ticket(); !strings.Contains(ticket, "/10.2.0.1:7400,10.97.0.1:7400,10.98.0.1:7400,10.97.0.2:7400,") || strings.Contains(ticket, "10.96.") {
		t.Errorf("the ticket is %s", ticket)
	}
	Check(t, agent.Close())

	network.IP("route replace default via 10.98.0.2")
	if ticket := newAgent(t, "near", config).Ticket(); !strings.Contains(ticket, "/10.98.0.1:7400,10.2.0.1:7400,") {
		t.Errorf("with another default route, the ticket is %s", ticket)
	}
}

func TestACopyOutlastsAShortPartition(t *testing.T) {
	acrossCables(t, longTimeout, func(network *fault.Network, far *conformance.Helper) {
		p := conformance.Connect(t, newAgent(t, "near", longTimeout), strings.Replace(far.Ticket, ",10.2.0.2:7400", "", 1))
		pool, mine := Must(p.Peer.Open(p.Ctx, "pool")), p.Local(Noise(2, farSize))
		network.Cut(1)
		copied := Begin(func() error { return p.Copy(pool.All(), mine.All()) })
		WantPending(t, copied, "a copy across a cut")
		network.Heal(1)
		Check(t, errors.Join(Await(t, copied, "the copy"), p.Peer.Err()))
		far.WantNoise(2)
	})
}

func TestAfterALongPartitionThePeerIsLostAndComesBack(t *testing.T) {
	config := ferry.Config{PeerTimeout: 3 * time.Second}
	acrossCables(t, config, func(network *fault.Network, far *conformance.Helper) {
		near := newAgent(t, "near", config)
		p := conformance.Connect(t, near, far.Ticket)
		pool, got := Must(p.Peer.Open(p.Ctx, "pool")), make([]byte, farSize)
		network.Cut(1)
		network.Cut(2)
		WantError(t, p.Copy(p.Local(got).All(), pool.All()), ferry.ErrPeerLost, "silent")
		network.Heal(1)
		network.Heal(2)
		Eventually(t, "the peer to come back", func() bool { return p.Peer.Err() == nil })
		WantBytes(t, got, make([]byte, farSize))
		Check(t, p.Copy(p.Local(got).All(), pool.All()))
		WantBytes(t, got, Noise(1, farSize))
	})
}
