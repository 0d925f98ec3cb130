package handshake

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// The kinds of credential.
const (
	Ticket      = "ticket"
	Secret      = "secret"
	Bound       = "bound"       // the secret, bound to the acceptor's instance
	Listed      = "listed"      // the key in an agent's entry in a directory
	Local       = "local"       // a local key in place of a secret
	Certificate = "certificate" // no key: TLS has done the work
	Stream      = "stream"      // the Key of the connection that is setting up a link
)

// MinSecret is the length of the shortest secret. Whoever is dialed can test guesses offline.
const MinSecret = 16

// localMark starts every local key: one that anyone may know, and that therefore counts only within one host.
// No environment variable can hold it.
const localMark = "\x00local\x00\x00"

// NoSecret stands in for the secret of agents that must connect by address and have none. It is a local key.
const NoSecret = localMark + "no secret is set"

// ErrOtherHost is why a local key is refused.
var ErrOtherHost = errs.New(errs.ErrDenied,
	"without a secret only callers on the same host are admitted: set FERRY_SECRET to the same value on both hosts")

// A Credential is what a dialer presents.
type Credential struct {
	Kind  string
	Setup string // for a Stream, the set-up that it belongs to
	Key   []byte
}

// OwnCredential returns what can be shown without a ticket: the secret, or else the certificate if there is TLS.
func OwnCredential(secret []byte, config *tls.Config) (_ Credential, ok bool) {
	switch {
	case IsLocal(secret):
		return Credential{Kind: Local, Key: secret}, true
	case len(secret) > 0:
		return Credential{Kind: Secret, Key: secret}, true
	}
	return Credential{Kind: Certificate}, config != nil
}

// BoundTo returns the credential for dialing an instance at an address that no user has given, where a stranger may answer. One
// that does not know the instance's ID can test no guess at the secret. Other keys are random, and need no such care.
func (c Credential) BoundTo(instance wire.InstanceID) Credential {
	if c.Kind != Secret {
		return c
	}
	mac := hmac.New(sha256.New, c.Key)
	mac.Write(append([]byte("ferry bound\x00"), instance[:]...))
	return Credential{Kind: Bound, Key: mac.Sum(nil)}
}

// CheckSecret refuses one that is too short. An empty one is none.
func CheckSecret(secret []byte) error {
	if len(secret) > 0 && len(secret) < MinSecret {
		return errs.New(errs.ErrRange, "the secret has %d bytes, and needs at least %d: \"openssl rand -hex 32\" makes one", len(secret), MinSecret)
	}
	return nil
}

// NewKey returns 32 bytes for an entry in a directory. The key is a local one unless the directory is private.
func NewKey(private bool) []byte {
	key := make([]byte, 32)
	rand.Read(key)
	if !private {
		copy(key, localMark)
	}
	return key
}

// IsLocal reports whether key counts only within one host.
func IsLocal(key []byte) bool { return bytes.HasPrefix(key, []byte(localMark)) }
