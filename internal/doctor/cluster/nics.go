package cluster

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"path"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/netwatch"
	"github.com/ferry-xfer/ferry/internal/doctor"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// A localNIC is one of this host's, with a transport that uses no other.
type localNIC struct {
	NIC
	transport ferry.Transport
}

// findNICs lists those of the transports that were asked for, or else of all. The host's own checks say why a library
// has none.
func findNICs(s *settings.Settings) (nics []localNIC, err error) {
	asked := s.TransportNames()
	for _, transport := range []string{settings.RDMA, settings.Fabric} {
		// libfabric would list the NICs of libibverbs again.
		if !slices.Contains(asked, transport) && (asked != nil || nics != nil) {
			continue
		}
		devices, only, _ := doctor.NICs(s, transport)
		for _, d := range devices {
			nics = append(nics, localNIC{NIC{Transport: transport, Name: d.Name, Address: d.Address, LinkGbit: d.Gbps}, only(d.Name)})
		}
	}
	if asked != nil && !slices.Contains(asked, settings.TCP) {
		return nics, nil
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing the interfaces: %w", err)
	}
	patterns := s.Client(io.Discard).Interfaces
	for _, i := range interfaces {
		address := addressOf(i)
		chosen := patterns == nil || slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, i.Name) // the host's own check of TCP fails on a bad one
			return matches
		})
		if !chosen || i.Flags&net.FlagLoopback != 0 || !address.IsValid() {
			continue
		}
		n := NIC{Transport: settings.TCP, Name: i.Name, Address: address, LinkGbit: float64(netwatch.Find(address.Addr()).Megabits) / 1e3}
		if i.Flags&net.FlagRunning == 0 {
			n.Error = "its link is down"
		}
		nics = append(nics, localNIC{n, ferry.TCP()})
	}
	return nics, nil
}

// addressOf returns the first that another host could dial, and prefers IPv4.
func addressOf(i net.Interface) (chosen netip.Prefix) {
	addresses, _ := i.Addrs() // it may have gone since it was listed
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(address.String())
		if err == nil && prefix.Addr().IsGlobalUnicast() && (!chosen.IsValid() || prefix.Addr().Is4() && !chosen.Addr().Is4()) {
			chosen = prefix
		}
	}
	return chosen
}

// detour says so if this host's route to a peer starts from another address than the one under test.
func detour(from, to netip.Addr) string {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, 1))) // which sends nothing
	if err != nil {
		return ""
	}
	defer conn.Close()
	source := conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
	if source == from {
		return ""
	}
	return fmt.Sprintf("the route to %v starts from %v, and not from %v", to, source, from)
}
