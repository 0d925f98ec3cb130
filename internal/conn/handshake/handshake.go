// Package handshake admits connections: it proves to each end that the other holds a credential,
// without sending it.
//
// The scheme is three-pass mutual authentication with a keyed hash (ISO/IEC 9798-4) over
// HMAC-SHA256. The dialer proves itself first, so one without the credential learns nothing. Under TLS
// the proofs cover exported keying material (RFC 5705), which ties them to that connection.
package handshake

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

const nonceSize = 32

// A KeyFinder returns the key that a dialer's claim must be proved with, or why it has none.
type KeyFinder func(kind, setup string) ([]byte, error)

// A Conn is an admitted connection. It closes when its context ends, unless it is detached first.
type Conn struct {
	net.Conn
	// Claim is the credential that the dialer proved.
	Claim Credential
	// Key is known to the two ends alone, and is new for each connection.
	Key []byte

	raw        net.Conn
	policy     Policy
	ctx        context.Context
	unbind     func() bool
	detached   bool
	transcript []byte // of the identities so far
}

// HeadStart is how long a dialer gives one address before it tries the next as well, as RFC 8305 advises.
const HeadStart = 250 * time.Millisecond

// Dial runs the dialer's half on raw. It closes raw if it fails.
func Dial(ctx context.Context, raw net.Conn, policy Policy, claim Credential) (*Conn, error) {
	return run(ctx, raw, policy, func(c *Conn) error { return c.prove(claim) })
}

// Accept runs the acceptor's half on raw. It closes raw if it fails.
func Accept(ctx context.Context, raw net.Conn, policy Policy, find KeyFinder) (*Conn, error) {
	return run(ctx, raw, policy, func(c *Conn) error { return c.challenge(find) })
}

func run(ctx context.Context, raw net.Conn, policy Policy, authenticate func(*Conn) error) (*Conn, error) {
	c := &Conn{Conn: raw, raw: raw, policy: policy, ctx: ctx, unbind: context.AfterFunc(ctx, func() { _ = raw.Close() })}
	if err := authenticate(c); err != nil {
		c.Drop()
		return nil, deniedByTLS(err)
	}
	return c, nil
}

func (c *Conn) prove(claim Credential) error {
	challenge, binding, err := c.openAsDialer()
	if err != nil {
		return err
	}
	if c.policy.isLocalOnly(claim.Kind, claim.Key) && !withinHost(c.raw) { // anyone there could know the key
		return c.Refuse(ErrOtherHost)
	}
	nonce := newNonce()
	keys, err := deriveKeys(claim.Key, challenge.Nonce, nonce, binding)
	if err != nil {
		return err
	}
	if err := wire.Send(c, wire.Hello{Credential: claim.Kind, Setup: claim.Setup, Nonce: nonce, Proof: keys.dialer}); err != nil {
		return err
	}
	welcome, err := wire.Receive[wire.Welcome](c)
	if err != nil {
		return err
	}
	if !hmac.Equal(welcome.Proof, keys.acceptor) {
		return errs.New(errs.ErrDenied, "the agent that answered does not hold the %s", claim.Kind)
	}
	c.Claim, c.Key = claim, keys.connection
	return nil
}

func (c *Conn) challenge(find KeyFinder) error {
	nonce := newNonce()
	binding, err := c.openAsAcceptor(wire.Challenge{Nonce: nonce})
	if err != nil {
		return err
	}
	hello, err := wire.Receive[wire.Hello](c)
	if err != nil {
		return err
	}
	key, err := find(hello.Credential, hello.Setup)
	if c.policy.isLocalOnly(hello.Credential, key) && !withinHost(c.raw) {
		err = ErrOtherHost
	}
	if err != nil {
		return c.Refuse(err)
	}
	keys, err := deriveKeys(key, nonce, hello.Nonce, binding)
	if err != nil {
		return err
	}
	if !hmac.Equal(hello.Proof, keys.dialer) {
		switch hello.Credential {
		case Ticket:
			return c.Refuse(errs.New(errs.ErrDenied, "the ticket is wrong, or from an earlier instance of the agent"))
		case Bound:
			return c.Refuse(errs.New(errs.ErrDenied, "the secret is wrong, or was meant for another instance"))
		case Listed, Local:
			return c.Refuse(errs.New(errs.ErrDenied, "the directory's key is wrong, or from an earlier instance"))
		}
		return c.Refuse(errs.New(errs.ErrDenied, "the %s is wrong", hello.Credential))
	}
	c.Claim, c.Key = Credential{hello.Credential, hello.Setup, key}, keys.connection
	return wire.Send(c, wire.Welcome{Proof: keys.acceptor})
}

// Refuse tells the other end why this one gives up, if it can, and returns cause.
func (c *Conn) Refuse(cause error) error {
	_ = wire.Refuse(c, cause)
	return cause
}

// Detach frees the connection from its context, and hands it to the caller.
func (c *Conn) Detach() (net.Conn, error) {
	if !c.unbind() {
		return nil, context.Cause(c.ctx)
	}
	c.detached = true
	return c.Conn, nil
}

// DropUnlessDetached is for whoever has passed the connection to code that may keep it.
func (c *Conn) DropUnlessDetached() {
	if !c.detached {
		c.Drop()
	}
}

// Drop closes the connection. It skips TLS's closing alert, which could wait on the other end.
func (c *Conn) Drop() {
	c.unbind()
	_ = c.raw.Close()
}

// Encrypted reports whether the connection is under TLS.
func (c *Conn) Encrypted() bool { return c.Conn != c.raw }

// AwaitMore returns once the other end has sent something after its last message, which it leaves unread.
func (c *Conn) AwaitMore() error {
	socket, ok := c.raw.(syscall.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var n int
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		n, _, failure = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		return !errors.Is(failure, syscall.EAGAIN)
	})
	err = cmp.Or(err, failure)
	if err == nil && n == 0 {
		return io.EOF
	}
	return err
}

type keys struct{ dialer, acceptor, connection []byte }

func deriveKeys(key, acceptorNonce, dialerNonce, binding []byte) (keys, error) {
	if len(acceptorNonce) != nonceSize || len(dialerNonce) != nonceSize {
		return keys{}, wire.Violation("a nonce of the wrong size")
	}
	derive := func(label string) []byte {
		mac := hmac.New(sha256.New, key)
		mac.Write(slices.Concat([]byte(label+"\x00"), acceptorNonce, dialerNonce, binding))
		return mac.Sum(nil)
	}
	return keys{derive("ferry dialer"), derive("ferry acceptor"), derive("ferry connection")}, nil
}

func newNonce() []byte {
	nonce := make([]byte, nonceSize)
	rand.Read(nonce)
	return nonce
}
