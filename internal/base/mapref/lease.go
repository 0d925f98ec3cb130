// Package mapref tells a process when others on its host have stopped using something of its own, such as memory
// that they have mapped. A peer's word would not do: one that is frozen looks lost, and still has its mappings.
//
// A lease is a connection to an abstract Unix socket, so the kernel ends it if its holder dies.
package mapref

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
)

// A Ticket is the right to take a lease. Its first half names the socket, which anyone can list, and the second is
// a secret.
type Ticket [32]byte

func (t *Ticket) address() string { return "@ferry-lease-" + hex.EncodeToString(t[:len(t)/2]) }
func (t *Ticket) secret() []byte  { return t[len(t)/2:] }

// knock is what a taker says, and the lessor answers with the secret. Once a lessor has gone anyone can listen under
// its name, so the taker must not give the answer away.
func (t *Ticket) knock() []byte {
	sum := sha256.Sum256(t.secret())
	return sum[:]
}

// A Site says where a process is. Leases can be taken between those that have the same Host.
type Site struct{ Host, Process uint64 }

// Here returns this process's site. Each network namespace counts as a host.
var Here = sync.OnceValue(func() Site {
	// If these cannot be read, it is Take that tells hosts apart.
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	host := sha256.Sum256(append(boot, namespace...))
	var process [8]byte
	rand.Read(process[:])
	return Site{binary.LittleEndian.Uint64(host[:]), binary.LittleEndian.Uint64(process[:])}
})

// A Lease is the holder's end.
type Lease struct{ conn *net.UnixConn }

// Terms sends or receives what comes with a lease.
type Terms func(*net.UnixConn) error

// Take waits for the lessor's process.
func Take(ctx context.Context, ticket Ticket, receive Terms) (*Lease, error) {
	conn, err := clofork.Dialer{}.DialContext(ctx, "unix", ticket.address())
	if err != nil {
		return nil, fmt.Errorf("its owner has withdrawn it, or is out of reach: %w", err)
	}
	l := &Lease{conn.(*net.UnixConn)}
	stop := context.AfterFunc(ctx, l.Close)
	err = l.ask(ticket, receive)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		l.Close()
		return nil, fmt.Errorf("its owner has not granted a lease: %w", err)
	}
	return l, nil
}

func (l *Lease) ask(ticket Ticket, receive Terms) error {
	secret := make([]byte, len(ticket.secret()))
	_, err := l.conn.Write(ticket.knock())
	if err == nil {
		_, err = io.ReadFull(l.conn, secret)
	}
	if err != nil {
		return fmt.Errorf("it has withdrawn the offer, or can spare no more descriptors (ulimit -n): %w", err)
	}
	if subtle.ConstantTimeCompare(secret, ticket.secret()) != 1 {
		return errors.New("a stranger has answered in its place")
	}
	return receive(l.conn)
}

// Wait returns once the lessor has withdrawn its offer or died, or the lease has been closed.
func (l *Lease) Wait() { awaitEnd(l.conn) }

// Close tells the lessor that nothing is in use any more.
func (l *Lease) Close() {
	_ = l.conn.CloseWrite() // which is heard even if a forked child has the socket too
	_ = l.conn.Close()
}

// awaitEnd is for a connection on which nothing more is said.
func awaitEnd(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) }
