package ferry_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
)

type authority struct {
	certificate *x509.Certificate
	key         ed25519.PrivateKey
}

func newAuthority(t *testing.T) *authority {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign, NotAfter: time.Now().Add(time.Hour),
	}
	public, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	return &authority{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, public, key)))), key}
}

// issue returns a configuration with a certificate for loopback, which trusts this authority.
func (a *authority) issue(t *testing.T) *tls.Config {
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	public, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	leaf := must(x509.CreateCertificate(rand.Reader, template, a.certificate, public, a.key))
	config := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{leaf}, PrivateKey: key}}, RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(a.certificate)
	return config
}

func TestOnlyATrustedCertificateGetsIn(t *testing.T) {
	ctx, trusted := testContext(t), newAuthority(t)
	owner := newAgent(t, "owner", ferry.Config{TLS: trusted.issue(t)})
	connect := func(config *tls.Config, target string) error {
		return errOf(newAgent(t, "dialer", ferry.Config{TLS: config}).Connect(ctx, target))
	}

	stranger := newAuthority(t).issue(t)
	wantError(t, connect(stranger, owner.Addr()), ferry.ErrDenied, "certificate")
	stranger.RootCAs = trusted.issue(t).RootCAs
	wantError(t, connect(stranger, owner.Ticket()), ferry.ErrDenied, "certificate")
	wantError(t, connect(nil, owner.Ticket()), ferry.ErrDenied, "only one of the two agents is configured for TLS")
	if peers := owner.Peers(); len(peers) != 0 {
		t.Fatalf("%d strangers got in", len(peers))
	}
	check(t, connect(trusted.issue(t), owner.Addr()))

	strict := newAgent(t, "strict", ferry.Config{TLS: trusted.issue(t), Secret: []byte("needed too")})
	wantError(t, connect(trusted.issue(t), strict.Addr()), ferry.ErrDenied, "secret")
}

func TestAConfigChosenForEachClientIsHeldToTheSameRules(t *testing.T) {
	ctx, trusted := testContext(t), newAuthority(t)
	outer, lax := trusted.issue(t), trusted.issue(t)
	lax.ClientAuth = tls.RequestClientCert
	outer.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return lax, nil }
	owner := newAgent(t, "owner", ferry.Config{TLS: outer})

	stranger := newAuthority(t).issue(t)
	stranger.RootCAs = outer.RootCAs
	wantError(t, errOf(newAgent(t, "stranger", ferry.Config{TLS: stranger}).Connect(ctx, owner.Addr())), ferry.ErrDenied)
	must(newAgent(t, "friend", ferry.Config{TLS: trusted.issue(t)}).Connect(ctx, owner.Addr()))
}

func TestTLSHidesTheBytes(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{TLS: newAuthority(t).issue(t)})
	theirs, mine := make([]byte, 8), []byte("in clear")
	check(t, p.copy(p.remote(theirs).All(), p.local(mine).All()))
	if wantBytes(t, theirs, mine); forward.saw(mine) || !forward.saw([]byte("FERRY")) {
		t.Fatal("the proxy should have seen the preamble, and not the bytes")
	}
}

func TestTLSWithoutAnAuthorityIsRefused(t *testing.T) {
	config := newAuthority(t).issue(t)
	config.RootCAs = nil
	wantError(t, errOf(ferry.NewAgent("a", ferry.Config{TLS: config})), nil, "neither ClientCAs nor RootCAs")
	wantError(t, errOf(ferry.NewAgent("a", ferry.Config{TLS: new(tls.Config)})), nil, "no certificate")
}
