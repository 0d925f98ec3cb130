package handshake

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Encryption says on which TCP connections one end asks for TLS. It is used if either end asks.
type Encryption uint8

// The choices, in the order of the root package's.
const (
	EncryptionAuto Encryption = iota // unless the other end has a loopback address
	EncryptionOn
	EncryptionOff
)

// ParseEncryption reads a setting.
func ParseEncryption(text string) (Encryption, error) {
	choice := slices.Index([]string{"auto", "on", "off"}, strings.ToLower(text))
	if choice < 0 {
		return 0, errors.New("it must be auto, on or off")
	}
	return Encryption(choice), nil
}

// A Policy says how one end secures its connections.
type Policy struct {
	// Certificates, if not nil, demands mutual TLS on every connection.
	Certificates *tls.Config
	Encryption   Encryption
	// Private, if not nil, reports whether the directory asks for a credential now.
	Private func() bool
}

// NewPolicy checks a user's settings. The configuration may be nil.
func NewPolicy(certificates *tls.Config, encryption Encryption) (p Policy, err error) {
	p.Encryption = encryption
	switch {
	case encryption > EncryptionOff:
		err = errs.New(errs.ErrRange, "Config.Encryption is %d, which is not one of the choices", encryption)
	case certificates == nil:
	case encryption == EncryptionOff:
		err = errs.InField("Encryption", errors.New("encryption is off, but there are certificates for TLS"))
	default:
		p.Certificates, err = mutualTLS(certificates)
	}
	return p, err
}

// ForAddress returns the policy for dialing address, which expects the certificate of that host.
func (p Policy) ForAddress(address string) Policy {
	if p.Certificates != nil && p.Certificates.ServerName == "" {
		p.Certificates = p.Certificates.Clone()
		p.Certificates.ServerName, _, _ = net.SplitHostPort(address)
	}
	return p
}

// isLocalOnly reports whether a key counts only within one host. Anyone can read and write the keys in a directory
// that is not private, even if it was when the key was made.
func (p Policy) isLocalOnly(kind string, key []byte) bool {
	return IsLocal(key) || (kind == Listed && p.Private != nil && !p.Private())
}

// negotiate exchanges the preambles, and returns the configuration for TLS, or nil if neither end asks for it.
// An end that asks goes by its own wish, so changing a preamble on the way cannot turn TLS off.
func (p Policy) negotiate(conn net.Conn) (*tls.Config, error) {
	ours := wire.Preamble{Certificates: p.Certificates != nil, Encrypt: p.asks(conn)}
	theirs, err := wire.ExchangePreambles(conn, ours)
	switch {
	case err != nil:
		return nil, err
	case ours.Certificates != theirs.Certificates:
		return nil, errs.New(errs.ErrDenied, "only one of the two agents has certificates for TLS")
	case ours.Certificates:
		return p.Certificates, nil
	case ours.Encrypt || theirs.Encrypt:
		return anonymousTLS()
	}
	return nil, nil
}

func (p Policy) asks(conn net.Conn) bool {
	remote, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	return isTCP && (p.Encryption == EncryptionOn || (p.Encryption == EncryptionAuto && !remote.IP.IsLoopback()))
}

// anonymousTLS is for ends that have no certificates. TLS needs one, so the acceptor shows one that it has signed
// itself, and nobody checks it. The proofs of the credential authenticate the connection instead: they cover its
// exported keying material, which differs on the two sides of anyone in the middle.
var anonymousTLS = sync.OnceValues(func() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	blank := new(x509.Certificate)
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	config := &tls.Config{
		Certificates:       []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		InsecureSkipVerify: true,
	}
	tune(config)
	return config, err
})
