// Package tcp moves frames over TCP connections to the peer's one port.
//
// Large pieces go between the socket and their places by writev and readv. Small ones are packed through a buffer, because
// the kernel's cost for each piece is then more than the extra copy. Under TLS every byte is copied once at each end.
package tcp

import (
	"crypto/tls"
	"net"
	"net/netip"

	"github.com/ferry-xfer/ferry/internal/transport"
)

var attributes = transport.Attributes{Path: "tcp", SmallChunk: 512 << 10, Chunk: 512 << 10, MaxInFlight: 4 << 20, GrowsWindow: true, Resumable: true}

// Transport is the TCP transport.
type Transport struct{}

// Name returns "tcp".
func (Transport) Name() string { return "tcp" }

// Link implements [transport.Streamer].
func (Transport) Link(conn net.Conn) *transport.Link {
	link := &transport.Link{Lanes: []transport.Lane{newRoutedLane(conn, newSocket(conn))}, Attributes: attributes}
	_, link.Encrypted = conn.(*tls.Conn)
	return link
}

// Lane implements [transport.Streamer].
func (Transport) Lane(conn net.Conn) transport.Lane {
	s := newSocket(conn)
	if secure, ok := s.(*tlsSocket); ok {
		secure.bulk = true
	}
	return newRoutedLane(conn, s)
}

func newRoutedLane(conn net.Conn, s socket) *lane {
	l := newLane(s)
	l.conn, _ = belowTLS(conn).(*net.TCPConn)
	return l
}

// Ends implements [transport.Routed].
func (l *lane) Ends() (here, there netip.AddrPort) {
	return transport.AddrPort(l.conn.LocalAddr()), transport.AddrPort(l.conn.RemoteAddr())
}

// Health implements [transport.Routed].
func (l *lane) Health() transport.Health { return healthOf(l.conn) }
