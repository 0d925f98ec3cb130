package ofi

import (
	"net/netip"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestNICReportsItsInterfacesEvents(t *testing.T) {
	nictest.SpareLink(t)
	Eventually(t, "the interface", func() bool { return netwatch.Find(netip.MustParseAddr("203.0.113.1")).Up })
	d := Closing(t, openOne(t, Options{Provider: "tcp", Listen: netip.MustParseAddr("203.0.113.1")}))
	if got := d.Info().Address.String(); got != "203.0.113.1/25" {
		t.Error("the address is", got)
	}
	wantEvent := nictest.WatchPort(t, d)
	wantEvent("ip link set spare1 down", nic.PortDown)
	wantEvent("ip link set spare1 up", nic.PortUp)
	wantEvent("ip address delete 203.0.113.1/25 dev spare0", nic.PortDown)
}
