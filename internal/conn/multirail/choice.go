// Package multirail chooses the rails of a TCP link, and remembers which of them work. A rail is a pair of interfaces,
// one on each host.
package multirail

import (
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// maxAddresses is how many of one interface's are offered.
const maxAddresses = 4

// A Choice is what an agent's settings say of this host's interfaces.
type Choice struct {
	// Names are those of the interfaces to use, or patterns for them. If there are none, the rest decides.
	Names []string
	// Listen is the agent's address, if it has one.
	Listen netip.AddrPort
	// Advertise has the addresses that the user has given, as host:port.
	Advertise []string
}

// Named returns an address of each interface that the names match, with those that are up first.
func Named(host []netwatch.Interface, names []string) ([]string, error) {
	var known, up, down []string
	for _, i := range host {
		known = append(known, i.Name)
		switch address := i.Addresses[0].Addr().String(); {
		case !matches(names, i.Name):
		case i.Up:
			up = append(up, address)
		default:
			down = append(down, address)
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(known, func(known string) bool { return matches([]string{name}, known) }) {
			return nil, errs.InField("Interfaces", errs.New(errs.ErrNotFound,
				"no network interface with an address matches %.64q: this host has [%s]", name, strings.Join(known, " ")))
		}
	}
	return append(up, down...)[:min(len(up)+len(down), wire.MaxAddresses)], nil
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // a malformed one matches nothing
		return ok
	})
}

// Offer describes one end of a connection from at to peer. It has no interfaces if the link must stay on that connection's.
func (c Choice) Offer(host []netwatch.Interface, at, peer netip.AddrPort, accepting bool) wire.Interfaces {
	offer := wire.Interfaces{At: at, Named: len(c.Names) > 0}
	bound := c.Listen.IsValid() && !c.Listen.Addr().IsUnspecified()
	switch {
	case holder(host, peer.Addr()) != nil: // it is on this host
		return wire.Interfaces{}
	case bound && (accepting || (!offer.Named && !c.Listen.Addr().IsLoopback())):
		return wire.Interfaces{}
	case !offer.Named && (holder(host, at.Addr()) == nil || holder(host, at.Addr()).Tunnel): // its bytes must not leave a VPN
		return wire.Interfaces{}
	}
	for _, i := range host {
		if addresses := c.addressesOf(i, at.Addr()); len(addresses) > 0 && len(offer.List) < wire.MaxAddresses {
			offer.List = append(offer.List, wire.Interface{Addresses: addresses, Megabits: i.Megabits})
		}
	}
	return offer
}

// addressesOf returns those of an interface that may be used, beginning with at if that is one.
func (c Choice) addressesOf(i netwatch.Interface, at netip.Addr) (addresses []netip.Prefix) {
	for _, prefix := range i.Addresses {
		switch {
		case !c.allows(i, prefix.Addr()):
		case prefix.Addr() == at:
			addresses = slices.Insert(addresses, 0, prefix)
		default:
			addresses = append(addresses, prefix)
		}
	}
	return addresses[:min(len(addresses), maxAddresses)]
}

func (c Choice) allows(i netwatch.Interface, address netip.Addr) bool {
	switch {
	case len(c.Names) > 0:
		return matches(c.Names, i.Name)
	case len(c.Advertise) > 0:
		return slices.Contains(c.Advertise, netip.AddrPortFrom(address, c.Listen.Port()).String())
	}
	return !i.Tunnel
}

func holder(host []netwatch.Interface, address netip.Addr) *netwatch.Interface {
	if i := slices.IndexFunc(host, func(i netwatch.Interface) bool { return i.Has(address) }); i >= 0 {
		return &host[i]
	}
	return nil
}
