package verbs

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestNICWhosePortGoesDown(t *testing.T) {
	nictest.SpareLink(t)
	nictest.Command(t, "rdma link add spare type rxe netdev spare0")
	t.Cleanup(func() { nictest.Command(t, "rdma link delete spare") })

	options := Options{Devices: []string{"spare"}, GID: -1}
	d := closing(t, Must(Open(options))[0].(*device))
	if info := d.Info(); info.Address.String() != "203.0.113.1/25" || info.Gbps == 0 || info.PCI != "" {
		t.Errorf("got %+v", info)
	}
	wantEvent := nictest.WatchPort(t, d)
	wantEvent("ip link set spare0 down", nic.PortDown)
	WantError(t, ErrOf(Open(options)), errs.ErrNotFound, "spare: the port is down")
	both := Must(Open(Options{Devices: append(nictest.OneDevice(), "spare"), GID: -1}))
	closing(t, both[0].(*device))
	late, events := closing(t, both[1].(*device)), make(chan nic.PortEvent, 64)
	t.Cleanup(late.Watch(func(e nic.PortEvent) { events <- e }))
	if first := Await(t, events, "the state of a port that is down"); first != nic.PortDown {
		t.Errorf("its first event is that %v", first)
	}
	wantEvent("ip link set spare0 up", nic.PortUp)
	if next := Await(t, events, "the port to come up"); next != nic.PortUp {
		t.Errorf("its next event is that %v", next)
	}

	nictest.Command(t, "ip address add 203.0.113.129/26 dev spare0")
	wantEvent("ip address delete 203.0.113.1/25 dev spare0", nic.PortReaddressed)
	for _, d := range []*device{d, late} {
		Eventually(t, "the new address", func() bool { return d.Info().Address.String() == "203.0.113.129/26" })
		l := newLoop(t, d, d, 8)
		Must(l.a.Post(1, true, l.to, l.from))
		Check(t, l.await(l.a))
	}
}
