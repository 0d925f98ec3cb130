package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/nic"
)

// A gidKind is the protocol that an address is for, as enum ibv_gid_type numbers them.
type gidKind uint8

const (
	infiniBand gidKind = iota
	roceV1
	roceV2
)

func (k gidKind) String() string {
	if k == infiniBand {
		return "InfiniBand"
	}
	return fmt.Sprintf("RoCE v%d", uint8(k))
}

// A gid is one of a port's addresses. On RoCE each IP address of each interface on the port gives one for
// each version of the protocol.
type gid struct {
	index  int
	kind   gidKind
	ip     netip.Addr // of 16 bytes, even for IPv4
	netdev string
}

func (g gid) String() string {
	if g.netdev == "" {
		return fmt.Sprintf("%d (%s, %s)", g.index, g.kind, g.ip.Unmap())
	}
	return fmt.Sprintf("%d (%s, %s on %s)", g.index, g.kind, g.ip.Unmap(), g.netdev)
}

func (g gid) subnet() netip.Prefix {
	if g.kind == infiniBand {
		return netip.PrefixFrom(g.ip, 64)
	}
	return nic.Subnet(g.netdev, g.ip)
}

func (g gid) routable() bool { return g.ip.Unmap().IsGlobalUnicast() }

// virtualPrefixes begin the names of the interfaces of container networks, which seldom reach other hosts' NICs.
var virtualPrefixes = []string{"docker", "br-", "virbr", "lxcbr", "lxdbr", "podman", "cni", "flannel", "cali", "cilium", "weave", "vxlan", "kube-", "veth"}

func (g gid) virtual() bool {
	return slices.ContainsFunc(virtualPrefixes, func(prefix string) bool { return strings.HasPrefix(g.netdev, prefix) })
}

// chooseGID returns the entry with the index or, if that is negative, the first of those that are likeliest
// to reach other hosts.
func chooseGID(table []gid, index int) (gid, error) {
	if len(table) == 0 {
		return gid{}, errors.New("the port has no GID: its network interface needs an address, in this network namespace")
	}
	if index >= 0 {
		if i := slices.IndexFunc(table, func(g gid) bool { return g.index == index }); i >= 0 {
			return table[i], nil
		}
		return gid{}, fmt.Errorf("the port has no GID index %d, only %s", index, listed(table, ", ", gid.String))
	}
	if table[0].kind == infiniBand {
		return table[0], nil
	}
	return slices.MaxFunc(table, func(a, b gid) int {
		return cmp.Or(
			cmp.Compare(a.kind, b.kind),
			prefer(a.routable() && !a.virtual(), b.routable() && !b.virtual()),
			prefer(a.routable(), b.routable()),
			prefer(a.routable() && a.ip.Is4In6(), b.routable() && b.ip.Is4In6()),
			prefer(!a.virtual(), !b.virtual()),
		)
	}), nil
}
