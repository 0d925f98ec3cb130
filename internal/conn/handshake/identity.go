package handshake

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry/internal/wire"
)

// MinPeerTimeout keeps a peer from demanding heartbeats faster than they can be kept up.
const MinPeerTimeout = 10 * time.Millisecond

// An Identity is one instance of an agent.
type Identity struct {
	Instance    wire.InstanceID
	Name        string
	PeerTimeout time.Duration
}

// Self is this instance's identity. Its private key stops one admitted peer from posing as another, short
// of relaying a connection that was meant for someone else, which only TLS prevents.
type Self struct {
	Identity
	public  ed25519.PublicKey
	private ed25519.PrivateKey
}

// NewSelf makes the identity of a new instance.
func NewSelf(name string, peerTimeout time.Duration) (*Self, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, fmt.Errorf("making the agent's key: %w", err)
	}
	return &Self{Identity{instanceOf(public), name, peerTimeout}, public, private}, nil
}

// Introduce tells the other end who this one is. The acceptor goes first.
func (c *Conn) Introduce(self *Self) error {
	id := wire.Identity{Name: self.Name, PeerTimeout: self.PeerTimeout, PublicKey: self.public}
	id.Signature = ed25519.Sign(self.private, c.attest(id))
	return wire.Send(c, id)
}

// attest adds an identity to the transcript, and returns what its owner signs. The dialer's signature
// thus covers the acceptor's identity, and is no use towards anyone else.
func (c *Conn) attest(id wire.Identity) []byte {
	c.transcript = fmt.Appendf(c.transcript, "%x %x %d %x\n", c.Key, id.PublicKey, id.PeerTimeout, id.Name)
	return c.transcript
}

// Identify learns who the other end is.
func (c *Conn) Identify() (Identity, error) {
	id, err := wire.Receive[wire.Identity](c)
	switch {
	case err != nil:
		return Identity{}, err
	case len(id.PublicKey) != ed25519.PublicKeySize || !ed25519.Verify(id.PublicKey, c.attest(id), id.Signature):
		return Identity{}, wire.Violation("the agent's identity is not signed by its key")
	case len(id.Name) > wire.MaxName || id.PeerTimeout < MinPeerTimeout:
		return Identity{}, wire.Violation("a name of %d bytes and a peer timeout of %v", len(id.Name), id.PeerTimeout)
	}
	return Identity{instanceOf(id.PublicKey), id.Name, id.PeerTimeout}, nil
}

func instanceOf(public []byte) wire.InstanceID {
	digest := sha256.Sum256(public)
	return wire.InstanceID(digest[:len(wire.InstanceID{})])
}

// maxWrittenTimeout leaves room for the multiples that an agent takes of it.
const maxWrittenTimeout = 365 * 24 * time.Hour

// PeerTimeoutForms says what ParsePeerTimeout takes.
const PeerTimeoutForms = "a time from 10ms to a year, such as 30s or 2m, or a number of seconds"

// spelledUnit matches a unit with the spaces around it. One of its groups has the short form, or its two letters.
var spelledUnit = regexp.MustCompile(`\s*(?:(m)(s)|(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:(?:ou)?rs?)?)\s*`)

// ParsePeerTimeout reads a time as people write it.
func ParsePeerTimeout(text string) (time.Duration, error) {
	text = spelledUnit.ReplaceAllString(strings.ToLower(text), "$1$2$3$4$5")
	if !strings.ContainsAny(text, "hms") {
		text += "s"
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout < MinPeerTimeout || timeout > maxWrittenTimeout {
		return 0, errors.New("it must be " + PeerTimeoutForms)
	}
	return timeout, nil
}
