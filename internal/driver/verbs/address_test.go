package verbs

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func addressAt(kind gidKind, ip string) address {
	return address{Version: addressVersion, Kind: kind, MTU: 3, ReadsOut: 16, ReadsIn: 8, LID: 9, Pair: 17, PSN: max24Bits, GID: entry(kind, ip, "").ip.As16()}
}

func TestParsesAddressesStrictly(t *testing.T) {
	good := addressAt(infiniBand, "fe80::1")
	if got := Must(parseAddress(good.encode())); got != good {
		t.Fatalf("got %+v, want %+v", got, good)
	}
	WantError(t, ErrOf(parseAddress(append(good.encode(), 0))), errs.ErrProtocol, "49 bytes, not 48")
	for phrase, spoil := range map[string]func(*address){
		"version 3":         func(a *address) { a.Version++ },
		"link type 3":       func(a *address) { a.Kind = 3 },
		"MTU code 0":        func(a *address) { a.MTU = 0 },
		"MTU code 6":        func(a *address) { a.MTU = 6 },
		"no reads":          func(a *address) { a.ReadsIn = 0 },
		"flags":             func(a *address) { a.RequiresGRH = 2 },
		"pair number 1":     func(a *address) { a.Pair = 1 },
		"number 16777215":   func(a *address) { a.Pair = max24Bits },
		"sequence number":   func(a *address) { a.PSN++ },
		"GID ::":            func(a *address) { a.GID = [16]byte{} },
		"GID ff":            func(a *address) { a.GID[0] = 0xff },
		"has the LID 0":     func(a *address) { a.LID = 0 },
		"has the LID 49152": func(a *address) { a.LID = 0xc000 },
	} {
		bad := good
		spoil(&bad)
		WantError(t, ErrOf(parseAddress(bad.encode())), errs.ErrProtocol, phrase)
	}
}

func TestPaths(t *testing.T) {
	ib, roce := addressAt(infiniBand, "fe80::1"), addressAt(roceV2, "10.0.0.1")
	ibPeer, rocePeer := addressAt(infiniBand, "fe80::2"), addressAt(roceV2, "10.0.0.2")
	virtualFunction := ibPeer
	virtualFunction.RequiresGRH = 1
	for _, test := range []struct {
		from, to address
		want     ibvAHAttr
	}{
		{ib, ibPeer, ibvAHAttr{sl: 3, dlid: 9}},
		{ib, virtualFunction, ibvAHAttr{sl: 3, dlid: 9, isGlobal: true, dgid: ibPeer.GID, hopLimit: hopLimit}},
		{virtualFunction, ib, ibvAHAttr{sl: 3, dlid: 9, isGlobal: true, dgid: ib.GID, hopLimit: hopLimit}},
		{roce, rocePeer, ibvAHAttr{sl: 3, isGlobal: true, dgid: rocePeer.GID, hopLimit: hopLimit}},
	} {
		if got := Must(test.from.pathTo(test.to, ibvAHAttr{sl: 3})); got != test.want {
			t.Errorf("got %+v, want %+v", got, test.want)
		}
	}
	WantError(t, ErrOf(ib.pathTo(roce, ibvAHAttr{})), nil, "uses InfiniBand and the peer's uses RoCE v2")
	WantError(t, ErrOf(roce.pathTo(addressAt(roceV1, "10.0.0.2"), ibvAHAttr{})), nil, "RoCE v1")
	WantError(t, ErrOf(roce.pathTo(addressAt(roceV2, "fd00::2"), ibvAHAttr{})), nil, "different IP versions")
	WantError(t, ErrOf(ib.pathTo(addressAt(infiniBand, "fec0::2"), ibvAHAttr{})), nil, "subnet")
}
