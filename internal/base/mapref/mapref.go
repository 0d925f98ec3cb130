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

// A Token is the right to take a lease. Its first half names the socket, which anyone can list, and the second is
// a secret.
type Token [32]byte

func (t *Token) address() string { return "@ferry-lease-" + hex.EncodeToString(t[:len(t)/2]) }
func (t *Token) secret() []byte  { return t[len(t)/2:] }

// proof is what a taker says, and the lessor answers with the secret. Once a lessor has gone anyone can listen under
// its name, so the taker must not give the answer away.
func (t *Token) proof() []byte {
	sum := sha256.Sum256(t.secret())
	return sum[:]
}

// A ProcessID says where a process is. Leases can be taken between those that have the same Host.
type ProcessID struct{ Host, Process uint64 }

// Here returns this process's site. Each network namespace counts as a host.
var Here = sync.OnceValue(func() ProcessID {
	// If these cannot be read, it is Take that tells hosts apart.
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	host := sha256.Sum256(append(boot, namespace...))
	var process [8]byte
	rand.Read(process[:])
	return ProcessID{binary.LittleEndian.Uint64(host[:]), binary.LittleEndian.Uint64(process[:])}
})

// A Ref is the holder's end.
type Ref struct{ conn *net.UnixConn }

// Exchange sends or receives what comes with a lease.
type Exchange func(*net.UnixConn) error

// Acquire waits for the lessor's process.
func Acquire(ctx context.Context, token Token, receive Exchange) (*Ref, error) {
	conn, err := clofork.Dialer{}.DialContext(ctx, "unix", token.address())
	if err != nil {
		return nil, fmt.Errorf("its owner has withdrawn it, or is out of reach: %w", err)
	}
	l := &Ref{conn.(*net.UnixConn)}
	stop := context.AfterFunc(ctx, l.Close)
	err = l.ask(token, receive)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		l.Close()
		return nil, fmt.Errorf("its owner has not granted a lease: %w", err)
	}
	return l, nil
}

func (l *Ref) ask(token Token, receive Exchange) error {
	secret := make([]byte, len(token.secret()))
	_, err := l.conn.Write(token.proof())
	if err == nil {
		_, err = io.ReadFull(l.conn, secret)
	}
	if err != nil {
		return fmt.Errorf("it has withdrawn the offer, or can spare no more descriptors (ulimit -n): %w", err)
	}
	if subtle.ConstantTimeCompare(secret, token.secret()) != 1 {
		return errors.New("a stranger has answered in its place")
	}
	return receive(l.conn)
}

// Wait returns once the lessor has withdrawn its offer or died, or the lease has been closed.
func (l *Ref) Wait() { awaitEnd(l.conn) }

// Close tells the lessor that nothing is in use any more.
func (l *Ref) Close() {
	_ = l.conn.CloseWrite() // which is heard even if a forked child has the socket too
	_ = l.conn.Close()
}

// awaitEnd is for a connection on which nothing more is said.
func awaitEnd(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) }
