package transport

import (
	"net"
	"net/netip"
	"time"
)

// A Routed lane is a connection between two IP addresses, of which the kernel keeps track. Anyone may call its methods.
type Routed interface {
	Ends() (here, there netip.AddrPort)
	// Health returns the zero value if the kernel does not tell.
	Health() Health
}

// Health is what the kernel knows of a connection. The peer's kernel answers however busy its program is, so this shows
// only the network.
type Health struct {
	// Quiet is how long nothing has come.
	Quiet time.Duration
	// Timeouts is how many retransmission timeouts in a row have passed. They follow the round trip, and double.
	Timeouts int
	// Carried is the bytes that have arrived, at both ends together.
	Carried uint64
}

// AddrPort returns a TCP address with an IPv4 one in its short form. It is not valid for any other kind.
func AddrPort(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	at := tcp.AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}
