// Package hostaddr reads hosts and addresses as people type them, and chooses those that a listener advertises.
package hostaddr

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Of returns the given addresses, with the listener's port where they have none. If none is given, it returns
// the listener's own or, if that is every interface, this host's.
func Of(listener net.Addr, given []string) (addresses []string, err error) {
	bound := listener.(*net.TCPAddr)
	if len(given) > wire.MaxAddresses {
		return nil, errs.InField("Advertise", errs.New(errs.ErrLimit, "%d addresses to advertise are more than %d", len(given), wire.MaxAddresses))
	}
	for _, text := range given {
		host, port, err := Split(text)
		if err != nil {
			return nil, err
		}
		if port == 0 {
			port = uint16(bound.Port)
		}
		addresses = append(addresses, net.JoinHostPort(host, strconv.Itoa(int(port))))
	}
	switch {
	case addresses != nil:
		return addresses, nil
	case !bound.IP.IsUnspecified():
		return []string{bound.String()}, nil
	}
	choices, err := localInterfaces()
	if err != nil {
		return nil, err
	}
	return reachable(choices, uint16(bound.Port)), nil
}

var isHostName = regexp.MustCompile(`^\w[\w.-]{0,252}$`).MatchString

// IsHost reports whether text is an IP address, or has the form of a host's name.
func IsHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || isHostName(text)
}

// Split takes a host or a host:port to advertise apart. The port is zero if there is none.
func Split(text string) (host string, port uint16, err error) {
	host = strings.TrimSpace(text)
	if h, p, splitErr := net.SplitHostPort(host); splitErr == nil {
		var number uint64
		number, err = strconv.ParseUint(p, 10, 16)
		host, port = h, uint16(number)
	} else if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	ip, _ := netip.ParseAddr(host)
	if err != nil || ip.IsUnspecified() || ip.Zone() != "" || !IsHost(host) {
		return "", 0, errs.InField("Advertise", errs.New(errs.ErrRange, "cannot advertise %.300q, which is not a host or host:port that a peer could dial", text))
	}
	return host, port, nil
}

// SplitEndpoint takes one of etcd's apart: host:port, with http:// or https:// in front or not. The scheme is in
// lower case.
func SplitEndpoint(endpoint string) (scheme, address string, ok bool) {
	address = endpoint
	if before, after, found := strings.Cut(endpoint, "://"); found {
		scheme, address = strings.ToLower(before), after
		if scheme != "http" && scheme != "https" {
			return "", "", false
		}
	}
	address = strings.TrimSuffix(address, "/")
	host, port, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	isSocket := host == "unix" || host == "unixs" // to etcd's client
	return scheme, address, splitErr == nil && portErr == nil && number != 0 && !isSocket && IsHost(host)
}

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
