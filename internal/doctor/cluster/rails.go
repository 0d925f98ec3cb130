package cluster

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/ferry-xfer/ferry/internal/settings"
)

// matchRails puts each NIC on the rail of its name. But where a subnet has one NIC of each of its hosts, those are one
// rail, whatever each is called. If only is not empty, other rails are left out.
func matchRails(hosts []*Host, only []string) (rails []*Rail) {
	shared, names := sharedAddresses(hosts), subnetNames(hosts)
	for index, h := range hosts {
		nics := slices.DeleteFunc(slices.Clone(h.NICs), func(n *NIC) bool { return n.Transport == settings.TCP && shared[n.Address.Addr()] })
		for i, name := range railNames(nics, names) {
			if len(only) > 0 && !slices.Contains(only, name) {
				continue
			}
			n := nics[i]
			n.Rail = n.Transport + " " + name
			at := slices.IndexFunc(rails, func(r *Rail) bool { return r.Name == n.Rail })
			if at < 0 {
				at, rails = len(rails), append(rails, &Rail{Name: n.Rail, Tests: []*Test{}, transport: n.Transport, nics: map[int]*NIC{}})
			}
			rails[at].nics[index] = n
		}
	}
	// An interface that is down on every host is not in use.
	rails = slices.DeleteFunc(rails, func(r *Rail) bool { return r.usable() == 0 })
	slices.SortStableFunc(rails, func(a, b *Rail) int { return cmp.Compare(a.transport, b.transport) })
	return rails
}

// sharedAddresses are those that several hosts have, as with Docker's bridge. To dial one would reach the dialer.
func sharedAddresses(hosts []*Host) map[netip.Addr]bool {
	owners, shared := make(map[netip.Addr]*Host), make(map[netip.Addr]bool)
	for _, h := range hosts {
		for _, n := range h.NICs {
			if address := n.Address.Addr(); n.Transport == settings.TCP {
				shared[address] = shared[address] || cmp.Or(owners[address], h) != h
				owners[address] = h
			}
		}
	}
	return shared
}

type subnet struct {
	transport string
	prefix    netip.Prefix
}

func subnetOf(n *NIC) subnet { return subnet{n.Transport, n.Address.Masked()} }

// subnetNames returns the commonest name in each subnet, unless a host has two NICs in it.
func subnetNames(hosts []*Host) map[subnet]string {
	counts, crowded := make(map[subnet]map[string]int), make(map[subnet]bool)
	for _, h := range hosts {
		seen := make(map[subnet]bool)
		for _, n := range h.NICs {
			s := subnetOf(n)
			if counts[s] == nil {
				counts[s] = make(map[string]int)
			}
			counts[s][n.Name]++
			crowded[s], seen[s] = crowded[s] || seen[s] || !s.prefix.IsValid(), true
		}
	}
	names := make(map[subnet]string)
	for s, count := range counts {
		if !crowded[s] {
			names[s] = slices.MaxFunc(slices.Sorted(maps.Keys(count)), func(a, b string) int { return count[a] - count[b] })
		}
	}
	return names
}

// railNames falls back on a host's own names, if the subnets would put two of its NICs on one rail.
func railNames(nics []*NIC, bySubnet map[subnet]string) (names []string) {
	taken := make(map[[2]string]bool)
	for _, n := range nics {
		name := cmp.Or(bySubnet[subnetOf(n)], n.Name)
		names, taken[[2]string{n.Transport, name}] = append(names, name), true
	}
	if len(taken) < len(nics) {
		for i, n := range nics {
			names[i] = n.Name
		}
	}
	return names
}

// usable counts the NICs of which their own hosts have no complaint.
func (r *Rail) usable() (count int) {
	for _, n := range r.nics {
		if n.Error == "" {
			count++
		}
	}
	return count
}
