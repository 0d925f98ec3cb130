package multirail

import (
	"net/netip"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A rail that is slowerBy times slower than the fastest, or more, is taken for a management network.
const slowerBy = 10

// A Rail is the address to dial from, and the one to dial.
type Rail struct {
	Here  netip.Addr
	There netip.AddrPort
}

// A pair is a rail with what is known of its interfaces.
type pair struct {
	Rail
	megabits int  // or zero
	spare    bool // it is for when no other works
}

// pairUp returns the rails between the two ends of a connection, beginning with the connection's own. It returns none if
// that goes through a proxy or a port forward, which no other connection should go round.
func pairUp(host []netwatch.Interface, here, there wire.Interfaces, dialed netip.AddrPort) []pair {
	if there.At != dialed || len(here.List) == 0 {
		return nil
	}
	p := pairing{here: here.List, port: dialed.Port()}
	for _, i := range there.List[:min(len(there.List), wire.MaxAddresses)] {
		// An address that this host has too is a bridge's, such as Docker's.
		i.Addresses = slices.DeleteFunc(slices.Clone(i.Addresses), func(a netip.Prefix) bool {
			return !a.Addr().IsGlobalUnicast() || holder(host, a.Addr()) != nil
		})
		if len(i.Addresses) > 0 {
			p.there = append(p.there, i)
		}
	}
	if h, t := indexOf(p.here, here.At.Addr()), indexOf(p.there, dialed.Addr()); h >= 0 && t >= 0 {
		p.add(h, t, here.At.Addr(), dialed.Addr())
	} else {
		p.pairs = append(p.pairs, pair{Rail: Rail{here.At.Addr(), dialed}, spare: (h < 0 && here.Named) || (t < 0 && there.Named)})
	}
	p.addAll(sameSubnet)
	if here.Named && there.Named {
		p.addAll(sameFamily) // each may be behind a router
	}
	if !here.Named && !there.Named {
		p.spareSlow()
	}
	return p.pairs
}

func sameSubnet(a, b netip.Prefix) bool { return a.Contains(b.Addr()) && b.Contains(a.Addr()) }

func sameFamily(a, b netip.Prefix) bool { return a.Addr().Is4() == b.Addr().Is4() }

func indexOf(list []wire.Interface, address netip.Addr) int {
	return slices.IndexFunc(list, func(i wire.Interface) bool {
		return slices.ContainsFunc(i.Addresses, func(own netip.Prefix) bool { return own.Addr() == address })
	})
}

type pairing struct {
	here, there         []wire.Interface
	usedHere, usedThere [wire.MaxAddresses]int
	port                uint16
	pairs               []pair
}

// addAll gives each interface a rail, if any of the other host's fits it. Two share one only if neither has another choice.
func (p *pairing) addAll(fits func(a, b netip.Prefix) bool) {
	for uses := range wire.MaxAddresses {
		for h := range p.here {
			for t := range p.there {
				if min(p.usedHere[h], p.usedThere[t]) == 0 && max(p.usedHere[h], p.usedThere[t]) == uses {
					p.addIf(h, t, fits)
				}
			}
		}
	}
}

func (p *pairing) addIf(h, t int, fits func(a, b netip.Prefix) bool) {
	for _, from := range p.here[h].Addresses {
		for _, to := range p.there[t].Addresses {
			if fits(from, to) {
				p.add(h, t, from.Addr(), to.Addr())
				return
			}
		}
	}
}

func (p *pairing) add(h, t int, from, to netip.Addr) {
	p.usedHere[h]++
	p.usedThere[t]++
	megabits := min(p.here[h].Megabits, p.there[t].Megabits)
	p.pairs = append(p.pairs, pair{Rail: Rail{from, netip.AddrPortFrom(to, p.port)}, megabits: max(megabits, 0)})
}

func (p *pairing) spareSlow() {
	fastest := slices.MaxFunc(p.pairs, func(a, b pair) int { return a.megabits - b.megabits }).megabits
	for i, r := range p.pairs {
		p.pairs[i].spare = r.megabits > 0 && r.megabits <= fastest/slowerBy
	}
}
