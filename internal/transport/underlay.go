package transport

import (
	"crypto/fips140"
	"net"

	"github.com/ferry-xfer/ferry/internal/transport/tlsrecord"
)

// OwnRecords is the protocol that two ends choose, by ALPN, if both may take their connection over from TLS.
const OwnRecords = "ferry-records"

// Protocols returns those to offer. In FIPS 140 mode there are none, since only crypto/tls may then make nonces.
func Protocols() []string {
	if fips140.Enabled() {
		return nil
	}
	return []string{OwnRecords}
}

// An Underlay is the connection below a stream's TLS. No read of it passes the end of a record, so that TLS never holds
// bytes that follow the last message, and a transport can take the connection over.
type Underlay struct {
	net.Conn
	// Dialed says that this end is TLS's client.
	Dialed bool

	header [tlsrecord.HeaderSize]byte
	done   int // of the present record
	taken  bool
}

func (u *Underlay) Read(p []byte) (int, error) {
	inHeader, end := u.done < len(u.header), len(u.header)
	if !inHeader {
		end = tlsrecord.RecordSize(u.header[:])
	}
	n, err := u.Conn.Read(p[:min(len(p), end-u.done)])
	if inHeader {
		copy(u.header[u.done:], p[:n])
	}
	u.done += n
	if u.done >= len(u.header) && u.done == tlsrecord.RecordSize(u.header[:]) {
		u.done = 0
	}
	return n, err
}

// TakeOver returns the connection, for records under keys from TLS's exporter. It panics if it is called again, since
// the same keys would then be used twice.
func (u *Underlay) TakeOver() net.Conn {
	if u.taken {
		panic("transport: a connection is taken over twice")
	}
	u.taken = true
	return u.Conn
}
