package handshake

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/transport"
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

// Encrypting returns a policy that asks for TLS wherever the other end is.
func (p Policy) Encrypting() Policy {
	p.Encryption = EncryptionOn
	return p
}

func (p Policy) preamble(conn net.Conn) wire.Preamble {
	return wire.Preamble{Certificates: p.Certificates != nil, Encrypt: p.asks(conn)}
}

// choose returns the configuration for TLS, or nil if neither end asks for it. An end that asks goes by its own wish,
// so changing a preamble on the way cannot turn TLS off.
func (p Policy) choose(ours, theirs wire.Preamble) (*tls.Config, error) {
	switch {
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

// mutualTLS returns a copy of the user's configuration that demands TLS 1.3 and a verified
// certificate from dialers.
func mutualTLS(user *tls.Config) (*tls.Config, error) {
	config := user.Clone()
	tune(config)
	if choose := user.GetConfigForClient; choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			if chosen == nil || err != nil {
				return nil, err
			}
			return mutualTLS(chosen)
		}
	} else if len(config.Certificates) == 0 && config.GetCertificate == nil {
		return nil, errors.New("Config.TLS has no certificate")
	}
	verifiesItself := config.VerifyPeerCertificate != nil || config.VerifyConnection != nil
	if config.ClientAuth == tls.RequireAnyClientCert && verifiesItself {
		return config, nil
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	if config.ClientCAs == nil {
		config.ClientCAs = config.RootCAs
	}
	if config.ClientCAs == nil {
		return nil, errors.New("Config.TLS has neither ClientCAs nor RootCAs, so any public certificate would get in")
	}
	return config, nil
}

// tune sets what every connection of Ferry's needs. Small first records help only a browser.
func tune(config *tls.Config) {
	config.NextProtos = transport.Protocols()
	config.MinVersion, config.SessionTicketsDisabled, config.DynamicRecordSizingDisabled = tls.VersionTLS13, true, true
}

func secureChannel(conn *tls.Conn) (binding []byte, err error) {
	if err := conn.Handshake(); err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	state := conn.ConnectionState()
	// The label is a private one, because with no secret this is what keeps the connection's key secret.
	return state.ExportKeyingMaterial("EXPERIMENTAL ferry admission", nil, 32)
}

// deniedByTLS marks a certificate that either end has turned down.
func deniedByTLS(err error) error {
	var alert *net.OpError
	if errors.As(err, new(*tls.CertificateVerificationError)) || (errors.As(err, &alert) && alert.Op == "remote error") {
		return errs.New(errs.ErrDenied, "%w", err)
	}
	return err
}

// withinHost reports whether both ends of conn are on this host. A connection to one of a host's own addresses comes
// from that address or, if it is a secondary one, from its interface's primary. A caller elsewhere that claims
// either never gets the answer.
func withinHost(conn net.Conn) bool {
	remote, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	if !isTCP || remote.IP.IsLoopback() {
		return true
	}
	local := conn.LocalAddr().(*net.TCPAddr)
	return remote.IP.Equal(local.IP) || (remote.IP.To4() != nil && onOneInterface(local.IP, remote.IP))
}

func onOneInterface(a, b net.IP) bool {
	interfaces, _ := net.Interfaces() // if they cannot be listed, the answer is no
	return slices.ContainsFunc(interfaces, func(i net.Interface) bool {
		addresses, _ := i.Addrs()
		return holds(addresses, a) && holds(addresses, b)
	})
}

func holds(addresses []net.Addr, ip net.IP) bool {
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		prefix, ok := address.(*net.IPNet)
		return ok && prefix.IP.Equal(ip)
	})
}
