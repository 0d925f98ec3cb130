package fabric_test

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fabrictest"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/transport/fabric"
)

// Cables 1 and 2 are rails of the tcp provider. The agents meet on the third.
func TestFailover(t *testing.T) {
	const size = 6 << 20
	h := conformance.Harness{Config: func() ferry.Config {
		c := config(fabric.Options{Provider: "tcp", Devices: []string{"cable1", "cable2"}})
		c.Interfaces, c.PeerTimeout = []string{"cable3"}, time.Hour // so that no watchdog rescues a copy
		return c
	}}
	launcher := h.Launcher(t)
	network, ok := fault.Cables(t, 3)
	if !ok {
		return
	}
	for cable := 1; cable <= 3; cable++ {
		hasCarrier := func() bool { return Must(net.InterfaceByName(fmt.Sprint("cable", cable))).Flags&net.FlagRunning != 0 }
		Eventually(t, "a carrier", hasCarrier)
		network.OnFar(func() { Eventually(t, "the far carrier", hasCarrier) })
	}
	fabrictest.Need(t) // not sooner, since the list of interfaces is cached
	far := launcher.Start(t, network.Far(launcher.Command(t)), ":0")
	far.Share("pool", 0, size)
	p, ours, writes := conformance.Connect(t, conformance.NewAgent(t, "near", h.Config()), far.Ticket), make([]byte, size), 0
	remote, local := Must(p.Peer.Open(p.Ctx, "pool")), p.Local(ours)
	write := func() (zeroCopy bool) {
		p.Ctx, writes = Context(t), writes+1
		copy(ours, Noise(byte(writes), size))
		request := p.Start(remote.All(), local.All(), strconv.Itoa(writes))
		Check(t, request.Wait())
		far.WantNotification(strconv.Itoa(writes))
		far.WantNoise(byte(writes))
		return request.Fallback() == nil
	}
	awaitBothRails := func() {
		Eventually(t, "a write by both rails", func() bool {
			first, second := network.Carried(1), network.Carried(2)
			if write() && min(network.Carried(1)-first, network.Carried(2)-second) > 256<<10 {
				return true
			}
			time.Sleep(100 * time.Millisecond)
			return false
		})
	}

	for _, c := range []struct {
		cable      int
		fail, mend func(cable int)
	}{
		{1, network.Cut, network.Heal},
		{2, func(int) { network.IP("link set cable2 down") }, func(int) { network.IP("link set cable2 up") }},
	} {
		awaitBothRails()
		c.fail(c.cable)
		began := time.Now()
		Eventually(t, "the rail to be left out", func() bool {
			return write() && strings.Contains(fmt.Sprint(p.Peer.Fallback()), fmt.Sprint("cable", c.cable))
		})
		t.Logf("after %v: %v", time.Since(began).Round(time.Millisecond), p.Peer.Fallback())
		c.mend(c.cable)
	}
	awaitBothRails()
	far.WantNoise(byte(writes)) // the old connections' bytes have not come late
}
