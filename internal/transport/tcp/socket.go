package tcp

import (
	"crypto/tls"
	"net"

	"github.com/ferry-xfer/ferry/internal/transport"
)

// A socket is a connection whose methods never wait for the peer.
type socket interface {
	// watch calls wake whenever bytes arrive or the connection fails.
	watch(wake func())
	// mute spares the kernel waking a thread for small arrivals, while someone polls. Unmuting calls
	// wake if any are still unread.
	mute(bool)
	// read returns zero and no error if nothing has come.
	read(into [][]byte) (int, error)
	// write takes what there is room for, up to any fault, and the rest must start the next write. It may shorten the pieces in place.
	// Once the connection has failed it discards everything: read reports the failure, after the bytes that came before it.
	write(from [][]byte, size int) int
	// writable reports whether a good part of the send buffer is free.
	writable() bool
	// wakeWhenWritable asks for one call to wake.
	wakeWhenWritable()
	// flush sends what write has taken and held back, and reports whether there was room for all of it.
	flush() bool
	// copies reports whether every byte passes through the socket's own buffers. If so, write takes any number of pieces at no extra
	// cost, and read must be given one piece, of private memory.
	copies() bool
	trim()
	// abort makes the close that follows drop what has not been sent.
	abort()
	close()
}

func newSocket(conn net.Conn) socket {
	if secure, ok := conn.(*tls.Conn); ok {
		return newTLSSocket(secure)
	}
	return newPlainSocket(conn)
}

// belowTLS returns the connection that conn's TLS runs on, or conn itself if it has none.
func belowTLS(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if underlay, ok := conn.(*transport.Underlay); ok {
		conn = underlay.Conn
	}
	return conn
}

// closeConn closes conn without TLS's closing alert, which could wait on the peer.
func closeConn(conn net.Conn) { _ = belowTLS(conn).Close() }

func abortConn(conn net.Conn) {
	if plain, ok := belowTLS(conn).(*net.TCPConn); ok {
		_ = plain.SetLinger(0) // it fails only if there is nothing left to send
	}
}
