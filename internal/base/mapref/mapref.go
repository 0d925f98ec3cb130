// Package mapref tells a process when others on its host have stopped using something of its own, such as memory
// that they have mapped. Asking the peer would not do: one that is frozen looks lost, and still has its mappings.
//
// A mapping reference is a connection to an abstract Unix socket, so the kernel ends it if its holder dies.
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

// A Token is the right to acquire a reference. Its first half names the socket, which anyone can list, and the second is
// a secret.
type Token [32]byte

func (t *Token) address() string { return "@ferry-lease-" + hex.EncodeToString(t[:len(t)/2]) }
func (t *Token) secret() []byte  { return t[len(t)/2:] }

// proof is what a client sends, and the server answers with the secret. Once a server has gone anyone can listen under
// its name, so the client must not give the answer away.
func (t *Token) proof() []byte {
	sum := sha256.Sum256(t.secret())
	return sum[:]
}

// A ProcessID says where a process is. References can be acquired between those that have the same Host.
type ProcessID struct{ Host, Process uint64 }

// Here returns this process's identity. Each network namespace counts as a host.
var Here = sync.OnceValue(func() ProcessID {
	// If these cannot be read, it is Acquire that tells hosts apart.
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	host := sha256.Sum256(append(boot, namespace...))
	var process [8]byte
	rand.Read(process[:])
	return ProcessID{binary.LittleEndian.Uint64(host[:]), binary.LittleEndian.Uint64(process[:])}
})

// A Ref is a mapping reference, at its holder's end.
type Ref struct{ conn *net.UnixConn }

// Exchange sends or receives what comes with a reference.
type Exchange func(*net.UnixConn) error

// Acquire waits for the server's process.
func Acquire(ctx context.Context, token Token, receive Exchange) (*Ref, error) {
	conn, err := clofork.Dialer{}.DialContext(ctx, "unix", token.address())
	if err != nil {
		return nil, fmt.Errorf("its owner has withdrawn it, or is out of reach: %w", err)
	}
	r := &Ref{conn.(*net.UnixConn)}
	stop := context.AfterFunc(ctx, r.Close)
	err = r.ask(token, receive)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("its owner has not granted a mapping reference: %w", err)
	}
	return r, nil
}

func (r *Ref) ask(token Token, receive Exchange) error {
	secret := make([]byte, len(token.secret()))
	_, err := r.conn.Write(token.proof())
	if err == nil {
		_, err = io.ReadFull(r.conn, secret)
	}
	if err != nil {
		return fmt.Errorf("it has withdrawn the offer, or can spare no more descriptors (ulimit -n): %w", err)
	}
	if subtle.ConstantTimeCompare(secret, token.secret()) != 1 {
		return errors.New("another process has answered in its place")
	}
	return receive(r.conn)
}

// Wait returns once the server has withdrawn its offer or died, or the reference has been closed.
func (r *Ref) Wait() { awaitEnd(r.conn) }

// Close tells the server that nothing is in use any more.
func (r *Ref) Close() {
	_ = r.conn.CloseWrite() // which is heard even if a forked child has the socket too
	_ = r.conn.Close()
}

// awaitEnd is for a connection on which nothing more is said.
func awaitEnd(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) }
