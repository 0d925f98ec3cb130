package rdma_test

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/transport/rdma"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func harness(options rdma.Options, others ...ferry.Transport) conformance.Harness {
	return conformance.Harness{Path: "rdma", OneSided: true, Emulated: nictest.Emulated(), Config: func() ferry.Config {
		return ferry.Config{Transports: append([]ferry.Transport{rdma.New(options)}, others...)}
	}}
}

// Whether it is the library or the device that this machine lacks.
func TestAMissingDevice(t *testing.T) {
	missing := rdma.Options{Devices: []string{"pigeon0"}}
	WantError(t, ErrOf(ferry.NewAgent("alone", harness(missing).Config())), nil, "rdma: ")
	p := harness(missing, ferry.TCP()).NewPair(t)
	WantError(t, p.Peer.Fallback(), nil, "rdma: ")
	if p.Peer.Path() != "tcp" {
		t.Errorf("the path is %s", p.Peer.Path())
	}
}

func TestNICConformance(t *testing.T) {
	nictest.NeedNIC(t)
	conformance.Run(t, harness(rdma.Options{Devices: nictest.OneDevice()}))
}

func TestNICsPullFromExposedRegions(t *testing.T) {
	nictest.NeedNIC(t)
	h := harness(rdma.Options{Devices: nictest.OneDevice()}).OfExposedRegions()
	h.OnlyProcesses = h.Emulated
	conformance.Run(t, h)
	h.NewPair(t).WantPulls(t)
}

func packetsSent(device string) int {
	text := Must(os.ReadFile("/sys/class/infiniband/" + device + "/ports/1/hw_counters/sent_pkts"))
	return Must(strconv.Atoi(strings.TrimSpace(string(text))))
}

func TestNICsShareALargeCopyAndItsNotificationFollows(t *testing.T) {
	nictest.NeedNIC(t)
	const size, packet = 16 << 20, 1024
	p := harness(rdma.Options{}).NewPair(t)
	theirs := make([]byte, size)
	before := make(map[string]int)
	if nictest.Emulated() {
		before["rxe0"], before["rxe1"] = packetsSent("rxe0"), packetsSent("rxe1")
	}
	write := p.Start(p.Remote(theirs).Blocks(4096), p.Local(Noise(1, size)).All(), "written")
	p.WantNotification("written")
	WantBytes(t, theirs, Noise(1, size))
	Check(t, errors.Join(write.Wait(), write.Fallback(), p.Peer.Fallback()))
	for device, sent := range before {
		sent = packetsSent(device) - sent
		if sent < size/packet/8 {
			t.Errorf("%s sent %d packets", device, sent)
		}
	}
}

func TestNICRefusesAStaleKeyAndItsQueueIsReset(t *testing.T) {
	nictest.NeedNIC(t)
	p := harness(rdma.Options{Devices: nictest.OneDevice()}).NewPair(t)
	const size = 4 << 20
	closed, kept := make([]byte, 1000), make([]byte, size)
	pool, remote, local := Must(p.Owner.Register(closed)), p.Remote(kept), p.Local(Noise(1, size))
	share, stale := p.Share(pool.All())
	Check(t, share.Close())
	p.Share(pool.All())

	refused, bystander := p.Start(stale.All(), local.Range(0, 1000), ""), p.Start(remote.All(), local.All(), "")
	WantError(t, refused.Wait(), ferry.ErrRevoked)
	Check(t, bystander.Wait())
	WantBytes(t, closed, make([]byte, 1000))
	WantBytes(t, kept, Noise(1, size))
	Eventually(t, "the RMA queue to be back", func() bool {
		write := p.Start(remote.Range(0, 8), local.Range(0, 8), "")
		return write.Wait() == nil && write.Fallback() == nil
	})
}
