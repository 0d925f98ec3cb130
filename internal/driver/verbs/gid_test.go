package verbs

import (
	"net/netip"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func entry(kind gidKind, ip, netdev string) gid {
	return gid{kind: kind, ip: netip.AddrFrom16(netip.MustParseAddr(ip).As16()), netdev: netdev}
}

func TestChoosesTheBestGID(t *testing.T) {
	bestFirst := []gid{
		entry(roceV2, "10.0.0.1", "eth0"),
		entry(roceV2, "fd00::1", "eth0"),
		entry(roceV2, "172.17.0.1", "docker0"),
		entry(roceV2, "fd01::1", "br-1f2e"),
		entry(roceV2, "fe80::1", "eth0"),
		entry(roceV2, "fe80::2", "flannel.1"),
		entry(roceV1, "10.0.0.1", "eth0"),
		entry(roceV1, "fe80::1", "eth0"),
	}
	for i, better := range bestFirst {
		for _, worse := range bestFirst[i+1:] {
			for _, table := range [][]gid{{better, worse}, {worse, better}} {
				if got := Must(chooseGID(table, -1)); got != better {
					t.Errorf("chose %v from %v", got, table)
				}
			}
		}
	}
	for _, firstWins := range [][]gid{
		{entry(roceV2, "10.0.0.2", "eth0"), entry(roceV2, "10.0.0.1", "eth0.5")},
		{entry(roceV2, "fe80::1", "eth0"), entry(roceV2, "169.254.3.1", "eth0")},
		{entry(infiniBand, "fe80::1", ""), entry(infiniBand, "fec0::2", "")},
	} {
		if got := Must(chooseGID(firstWins, -1)); got != firstWins[0] {
			t.Errorf("chose %v from %v", got, firstWins)
		}
	}
}

func TestGIDByIndex(t *testing.T) {
	table := []gid{entry(roceV1, "fe80::1", "eth0"), entry(roceV2, "10.0.0.1", "eth0")}
	table[0].index, table[1].index = 4, 7 // as in a container
	if got := Must(chooseGID(table, 4)); got != table[0] {
		t.Errorf("index 4 gave %v", got)
	}
	WantError(t, ErrOf(chooseGID(table, 1)), nil, "no GID index 1", "7 (RoCE v2, 10.0.0.1 on eth0)")
	WantError(t, ErrOf(chooseGID(nil, -1)), nil, "needs an address")
}
