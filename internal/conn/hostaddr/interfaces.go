package hostaddr

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// A netInterface is one network interface of this host.
type netInterface struct {
	flags     net.Flags
	isDefault bool // a default route leaves by it
	addresses []netip.Addr
}

// These match the default routes in Linux's tables, and capture the interface's name.
var defaultRoutes = map[string]*regexp.Regexp{
	"/proc/net/route":      regexp.MustCompile(`(?m)^(\S+)\t0{8}\t(?:\S+\t){5}0{8}\t`),
	"/proc/net/ipv6_route": regexp.MustCompile(`(?m)^0{32} 00 .* (\S+)$`),
}

func localInterfaces() (choices []netInterface, err error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing this host's interfaces: %w", err)
	}
	isDefault := make(map[string]bool)
	for path, route := range defaultRoutes {
		table, _ := os.ReadFile(path) // without it, the order is that of the interfaces
		for _, match := range route.FindAllSubmatch(table, -1) {
			isDefault[string(match[1])] = true
		}
	}
	for _, i := range interfaces {
		addresses, err := i.Addrs()
		if err != nil {
			return nil, fmt.Errorf("listing the addresses of %s: %w", i.Name, err)
		}
		l := netInterface{flags: i.Flags, isDefault: isDefault[i.Name]}
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			if err == nil && prefix.Addr().IsGlobalUnicast() {
				l.addresses = append(l.addresses, prefix.Addr())
			}
		}
		choices = append(choices, l)
	}
	return choices, nil
}

// rank is lower for an interface by which other hosts are more likely to reach this one.
func (l netInterface) rank() int {
	switch {
	case l.flags&net.FlagRunning == 0: // it has no carrier, perhaps not yet
		return 3
	case l.flags&net.FlagLoopback != 0: // its addresses work only where they are routed to this host
		return 2
	case !l.isDefault:
		return 1
	}
	return 0
}

// reachable chooses the addresses to advertise. Interfaces that are down are left out. Each of the others gives one
// address before any gives a second, so none can crowd the rest out. Loopback is last, since on any other host it
// leads somewhere else.
func reachable(choices []netInterface, port uint16) (addresses []string) {
	type candidate struct {
		address   netip.Addr
		rank, nth int
	}
	var candidates []candidate
	for _, l := range choices {
		for nth, address := range l.addresses {
			if l.flags&net.FlagUp != 0 {
				candidates = append(candidates, candidate{address, l.rank(), nth})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Or(a.nth-b.nth, a.rank-b.rank) })
	candidates = candidates[:min(len(candidates), wire.MaxAddresses-1)]
	slices.SortStableFunc(candidates, func(a, b candidate) int { return max(a.rank, 1) - max(b.rank, 1) })
	for _, c := range append(candidates, candidate{address: netip.AddrFrom4([4]byte{127, 0, 0, 1})}) {
		addresses = append(addresses, netip.AddrPortFrom(c.address, port).String())
	}
	return addresses
}
