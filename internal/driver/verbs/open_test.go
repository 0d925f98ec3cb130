package verbs

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const edr, ndr = 32, 128

func ibPort(device string, speed uint8) port {
	return port{device: device, number: 1, link: ibvPortAttr{activeWidth: 2, activeSpeed: speed}, gid: entry(infiniBand, "fe80::1", "")}
}

func rocePort(device, ip string) port {
	p := ibPort(device, ndr)
	p.link.linkLayer, p.gid = linkEthernet, entry(roceV2, ip, "eth0")
	return p
}

func (p port) oneOfTwo(number uint8) port {
	p.number, p.limits.physPortCnt = number, 2
	return p
}

func (p port) down() port {
	p.unusable = errPortDown
	return p
}

func TestChoosesPorts(t *testing.T) {
	dual := []port{ibPort("a", edr).oneOfTwo(1).down(), ibPort("a", edr).oneOfTwo(2), ibPort("b", ndr)}
	for name, test := range map[string]struct {
		present []port
		names   []string
		want    string
	}{
		"in natural order":   {present: []port{ibPort("m_10", edr), ibPort("m_2", edr)}, want: "m_2 m_10"},
		"the fastest":        {present: []port{ibPort("a", edr), rocePort("b", "10.0.0.1"), rocePort("c", "10.0.0.2")}, want: "b c"},
		"one link layer":     {present: []port{rocePort("a", "10.0.0.1"), ibPort("b", ndr)}, want: "b"},
		"those with address": {present: []port{rocePort("a", "fe80::1"), rocePort("b", "10.0.0.1")}, want: "b"},
		"those that work":    {present: []port{ibPort("a", ndr).down(), ibPort("b", edr)}, want: "b"},
		"as named":           {present: dual, names: []string{"b:1", "a"}, want: "b a:2"},
		"named, and down":    {present: dual, names: []string{"a:1", "b"}, want: "a:1 b"},
	} {
		if got := listed(Must(choosePorts(test.present, test.names)), " ", port.name); got != test.want {
			t.Errorf("%s: chose %q, want %q", name, got, test.want)
		}
	}
	WantError(t, ErrOf(choosePorts(dual, []string{"a:1"})), errs.ErrNotFound, "a:1: the port is down")
	for _, name := range []string{"c", "a:3", "a:", ""} {
		WantError(t, ErrOf(choosePorts(dual, []string{"b", name})), errs.ErrNotFound, `"`+name+`"`, "has a:1, a:2, b")
	}
}

func TestSaysWhyNothingIsUsable(t *testing.T) {
	const unspecified = 4 // as EFA calls its transport
	present := []port{{device: "efa_0", unusable: checkTransport(unspecified)}, {device: "siw0", unusable: checkTransport(transportIWARP)}}
	WantError(t, ErrOf(choosePorts(present, nil)), errs.ErrNotFound, "efa_0: it has no reliable", "libfabric", "siw0: iWARP")
	WantError(t, ErrOf(choosePorts(nil, nil)), errs.ErrNotFound, "no RDMA device")
	WantError(t, loadFrom("libibverbs.so.0.absent"), nil, "cannot load libibverbs", "rdma-core")
	WantError(t, ErrOf(Open(Options{ServiceLevel: 16})), errs.ErrRange, "service level 16")
}
