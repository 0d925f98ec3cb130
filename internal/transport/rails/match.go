package rails

import (
	"net/netip"
	"slices"
)

// A pair is one NIC of each agent, by their indices in this transport.
type pair struct{ here, there int }

func (p pair) flipped() pair { return pair{p.there, p.here} }

func sameSubnet(a, b netip.Prefix) bool { return a.Contains(b.Addr()) && b.Contains(a.Addr()) }

// match returns the rails between two agents' NICs, such that each NIC is in at least one. NICs of one subnet are paired
// first. The others are paired in order, as cabling by rail has them: a network may route between its subnets.
func match(here, there []netip.Prefix) (rails []pair) {
	usedHere, usedThere := make([]int, len(here)), make([]int, len(there))
	// pass adds the pairs of which one NIC has no rail yet, and the other at most so many.
	pass := func(most int, bySubnet bool) {
		for i := range here {
			for j := range there {
				if min(usedHere[i], usedThere[j]) == 0 && max(usedHere[i], usedThere[j]) <= most && (!bySubnet || sameSubnet(here[i], there[j])) {
					rails = append(rails, pair{i, j})
					usedHere[i]++
					usedThere[j]++
				}
			}
		}
	}
	for _, bySubnet := range []bool{true, false} {
		for most := 0; most < max(len(here), len(there)) && (slices.Contains(usedHere, 0) || slices.Contains(usedThere, 0)); most++ {
			pass(most, bySubnet)
		}
	}
	return rails
}

// isCrossed reports whether a pair spans two subnets though one of its NICs has a partner in its own. Such a pair works only
// if the network routes between its rails.
func isCrossed(p pair, here, there []netip.Prefix) bool {
	hasPartner := func(a netip.Prefix, others []netip.Prefix) bool {
		return slices.ContainsFunc(others, func(b netip.Prefix) bool { return sameSubnet(a, b) })
	}
	return !sameSubnet(here[p.here], there[p.there]) && (hasPartner(here[p.here], there) || hasPartner(there[p.there], here))
}
