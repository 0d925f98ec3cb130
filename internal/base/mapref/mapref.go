// Package mapref tells a process when others on its host have stopped using something of its own, such as memory
// that they have mapped. Asking the peer would not do: one that is frozen looks lost, and still has its mappings.
//
// A mapping reference is a connection to a Unix socket, so the kernel ends it if its holder dies. The socket is
// abstract, and is in the socket directory too if there is one.
package mapref

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/clofork"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
)

// A Token is the right to acquire a reference. Its first half names the socket, which anyone can list, and the second is
// a secret.
type Token [32]byte

func (t *Token) socket() socketID { return socketID(t[:len(t)/2]) }
func (t *Token) secret() []byte   { return t[len(t)/2:] }

type socketID [len(Token{}) / 2]byte

func (id socketID) abstract() string { return "@ferry-lease-" + hex.EncodeToString(id[:]) }
func (id socketID) inDir() string {
	return base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(id[:])
}

// A route is one of the two sockets at which a server may be reached.
type route uint8

const (
	byAbstract route = iota
	byDir
)

// proof is what a client sends, and the server answers with the secret. Once a server has gone anyone can listen under
// its name, so the client must not give the answer away. In another network namespace anyone can even while it lives, so
// a proof is good at only one socket, and cannot be passed on to the other.
func (t *Token) proof(by route) [sha256.Size]byte {
	return sha256.Sum256(append([]byte{byte(by)}, t.secret()...))
}

// A greeting is all that a client says.
type greeting struct {
	Proof   [sha256.Size]byte
	Process uint64 // of its ProcessID
}

// A ProcessID says where a process is. References can be acquired between those that have the same Host, if they share
// a network namespace or a socket directory.
type ProcessID struct{ Host, Process uint64 }

// Here returns this process's identity. All the containers of one kernel have the same host.
var Here = sync.OnceValue(func() ProcessID {
	var process [8]byte
	rand.Read(process[:])
	return ProcessID{hashWithBoot(""), binary.LittleEndian.Uint64(process[:])}
})

// Network identifies this process's network namespace, among those of all hosts.
var Network = sync.OnceValue(func() uint64 {
	namespace, _ := os.Readlink("/proc/self/ns/net")
	return hashWithBoot(namespace)
})

func hashWithBoot(text string) uint64 {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, Acquire tells hosts apart
	sum := sha256.Sum256(append(boot, text...))
	return binary.LittleEndian.Uint64(sum[:])
}

// A Ref is a mapping reference, at its holder's end.
type Ref struct{ conn *net.UnixConn }

// Exchange sends or receives what comes with a reference.
type Exchange func(*net.UnixConn) error

// Acquire waits for the server's process. The directory may be empty.
func Acquire(ctx context.Context, dir socketdir.Dir, token Token, receive Exchange) (*Ref, error) {
	by := byAbstract
	conn, err := clofork.Dialer{}.DialContext(ctx, "unix", token.socket().abstract())
	if err != nil && dir != "" {
		by = byDir
		conn, err = dir.Dial(ctx, token.socket().inDir())
	}
	if err != nil {
		return nil, fmt.Errorf("its owner has withdrawn it, or is in another network namespace and does not share Config.SocketDir: %w", err)
	}
	r := &Ref{conn.(*net.UnixConn)}
	stop := context.AfterFunc(ctx, r.Close)
	err = r.ask(token, by, receive)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("its owner has not granted a usable mapping: %w", err)
	}
	return r, nil
}

func (r *Ref) ask(token Token, by route, receive Exchange) error {
	secret := make([]byte, len(token.secret()))
	err := binary.Write(r.conn, binary.LittleEndian, greeting{token.proof(by), Here().Process})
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
