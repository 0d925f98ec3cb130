package handshake

import (
	"net"
	"slices"
)

// withinHost reports whether both ends of conn are on this host. A connection to one of a host's own addresses comes
// from that address or, if it is a secondary one, from its interface's primary. A caller elsewhere that claims
// either never gets the answer.
func withinHost(conn net.Conn) bool {
	remote, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	if !isTCP || remote.IP.IsLoopback() {
		return true
	}
	local := conn.LocalAddr().(*net.TCPAddr)
	return remote.IP.Equal(local.IP) || (remote.IP.To4() != nil && onOneInterface(local.IP, remote.IP))
}

func onOneInterface(a, b net.IP) bool {
	interfaces, _ := net.Interfaces() // if they cannot be listed, the answer is no
	return slices.ContainsFunc(interfaces, func(i net.Interface) bool {
		addresses, _ := i.Addrs()
		return holds(addresses, a) && holds(addresses, b)
	})
}

func holds(addresses []net.Addr, ip net.IP) bool {
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		prefix, ok := address.(*net.IPNet)
		return ok && prefix.IP.Equal(ip)
	})
}
