package rails_test

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/hook"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/rails"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type nics = []softnic.Options

func over(driver rails.Driver, others ...ferry.Transport) ferry.Config {
	var t ferry.Transport
	hook.Point(&t, rails.New("soft", driver))
	return ferry.Config{Transports: append([]ferry.Transport{t}, others...)}
}

func config(network *softnic.Network, each nics, others ...ferry.Transport) ferry.Config {
	return over(func(netip.Addr) (devices []nic.Device, _ error) {
		for _, options := range each {
			devices = append(devices, network.NewDevice(options))
		}
		return devices, nil
	}, others...)
}

func harness(network *softnic.Network, each nics) conformance.Harness {
	return conformance.Harness{Path: "soft", OneProcess: true, Config: func() ferry.Config { return config(network, each) }}
}

func connect(t *testing.T, initiator, owner ferry.Config) *conformance.Pair {
	agent := conformance.NewAgent(t, "owner", owner)
	p := conformance.Connect(t, conformance.NewAgent(t, "initiator", initiator), agent.Ticket())
	p.Owner = agent
	return p
}

// wantCopies writes and reads 2 MiB, and checks that the requests fell back to the ring for the given reason, or not at all.
func wantCopies(t *testing.T, p *conformance.Pair, reason ...string) {
	t.Helper()
	const size = 2 << 20
	theirs, back := make([]byte, size), make([]byte, size)
	remote := p.Remote(theirs).All()
	wantTransfer(t, p.Start(remote, p.Local(Noise(1, size)).All(), ""), reason...)
	WantBytes(t, theirs, Noise(1, size))
	wantTransfer(t, p.Start(p.Local(back).All(), remote, ""), reason...)
	WantBytes(t, back, Noise(1, size))
}

func wantTransfer(t *testing.T, request *ferry.Request, reason ...string) {
	t.Helper()
	Check(t, request.Wait())
	if reason == nil {
		Check(t, request.Fallback())
	} else {
		WantError(t, request.Fallback(), nil, reason...)
	}
}

func TestConformance(t *testing.T) {
	network := new(softnic.Network)
	t.Cleanup(func() {
		if c := network.Counts(); c.Imports == 0 || c.Releases != c.Imports {
			t.Errorf("%d keys were imported, and %d released", c.Imports, c.Releases)
		}
	})
	conformance.Run(t, harness(network, nics{{KeySize: 200}, {KeySize: 200}}))
}

func TestAgentsWithDifferentNumbersOfNICs(t *testing.T) {
	network := new(softnic.Network)
	p := connect(t, config(network, nics{{}, {}, {}}), config(network, nics{{}}))
	wantCopies(t, p)
	wantCopies(t, p.Reversed())
}

func TestNICsThatBindMemoryToAQueueCopyEverything(t *testing.T) {
	network := new(softnic.Network)
	p := connect(t, config(network, nics{{QueueBound: true}}), config(network, nics{{}}))
	wantCopies(t, p, "only for a single queue")
	wantCopies(t, p.Reversed(), "only for a single queue")
}

func TestATransportThatCannotBeOpened(t *testing.T) {
	missing := func(netip.Addr) ([]nic.Device, error) { return nil, errors.New("no such library") }
	WantError(t, ErrOf(ferry.NewAgent("alone", over(missing))), nil, "soft: no such library")

	working, lacking := config(new(softnic.Network), nics{{}}, ferry.TCP()), over(missing, ferry.TCP())
	for _, p := range []*conformance.Pair{connect(t, working, lacking), connect(t, lacking, working)} {
		for _, side := range []*conformance.Pair{p, p.Reversed()} {
			WantError(t, side.Peer.Fallback(), nil, "soft: ", "no such library")
			if side.Peer.Path() != "tcp" {
				t.Errorf("the path is %s", side.Peer.Path())
			}
			wantCopies(t, side)
		}
	}
	tooMany := config(new(softnic.Network), make(nics, rails.MaxDevices+1))
	WantError(t, ErrOf(ferry.NewAgent("crowded", tooMany)), ferry.ErrLimit, "65 devices")
}

// Closing a soft NIC fails if anything is still registered with it, so the clean-up checks each roll-back.
func TestTheLockedMemoryLimit(t *testing.T) {
	network := new(softnic.Network)
	tight := config(network, nics{{}, {Name: "tight", MaxRegistered: 1 << 20}}, ferry.TCP())
	agent := conformance.NewAgent(t, "agent", tight)
	WantError(t, ErrOf(agent.Alloc(2<<20)), ferry.ErrLimit, "tight", "locked-memory limit")
	WantError(t, ErrOf(agent.Register(make([]byte, 2<<20))), ferry.ErrLimit, "tight", "locked-memory limit")

	first, second := Must(agent.Alloc(300<<10)), Must(agent.Alloc(300<<10))
	share := Must(agent.Share(ferry.Concat(first.All(), second.All()), ferry.ShareOptions{Access: ferry.Read}))
	WantError(t, share.Fallback(), ferry.ErrLimit, "locked-memory limit")
	Check(t, Must(agent.Share(first.All(), ferry.ShareOptions{Access: ferry.Read})).Fallback())

	roomy := conformance.NewAgent(t, "roomy", config(network, nics{{}, {}}))
	peer := Must(roomy.Connect(Context(t), agent.Ticket()))
	opened := Must(peer.Open(Context(t), share.Name()))
	request := Must(roomy.Prepare(Must(roomy.Alloc(600<<10)).All(), opened.All()))
	Check(t, request.Start(Context(t), ferry.CopyOptions{}))
	wantTransfer(t, request, "has no keys", "locked-memory limit")
	Eventually(t, "the second rail to be missed", func() bool { return peer.Fallback() != nil })
	WantError(t, peer.Fallback(), nil, "lacks a rail", "locked-memory limit")
}

func TestNICsThatArePolled(t *testing.T) {
	network, each := new(softnic.Network), nics{{Polled: true}, {Polled: true}}
	p := connect(t, config(network, each), config(network, each))
	for _, side := range []*conformance.Pair{p, p.Reversed()} {
		wantCopies(t, side)
		Eventually(t, "the queues' timers to stop", func() bool {
			before := network.Counts().Sleeps
			time.Sleep(100 * time.Millisecond)
			return network.Counts().Sleeps == before
		})
	}
}
