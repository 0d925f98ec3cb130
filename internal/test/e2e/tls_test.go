package e2e

import (
	"crypto/tls"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// The authorities.
const trusted, untrusted = 1, 2

func TestOnlyATrustedCertificateGetsIn(t *testing.T) {
	ctx := Context(t)
	owner := newAgent(t, "owner", ferry.Config{TLS: Certified(trusted)})
	connect := func(config *tls.Config, target string) error {
		return ErrOf(newAgent(t, "dialer", ferry.Config{TLS: config}).Connect(ctx, target))
	}

	unknown := Certified(untrusted)
	WantError(t, connect(unknown, owner.Addr()), ferry.ErrDenied, "certificate")
	unknown.RootCAs = Certified(trusted).RootCAs
	WantError(t, connect(unknown, owner.Ticket()), ferry.ErrDenied, "certificate")
	WantError(t, connect(nil, owner.Ticket()), ferry.ErrDenied, "only one of the two agents has certificates for TLS")
	if peers := owner.Peers(); len(peers) != 0 {
		t.Fatalf("%d untrusted dialers got in", len(peers))
	}
	Check(t, connect(Certified(trusted), owner.Addr()))

	strict := newAgent(t, "strict", ferry.Config{TLS: Certified(trusted), Secret: []byte("needed too, and long enough")})
	WantError(t, connect(Certified(trusted), strict.Addr()), ferry.ErrDenied, "secret")
}

func TestAConfigChosenForEachClientIsHeldToTheSameRules(t *testing.T) {
	ctx := Context(t)
	outer, lax := Certified(trusted), Certified(trusted)
	lax.ClientAuth = tls.RequestClientCert
	outer.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return lax, nil }
	owner := newAgent(t, "owner", ferry.Config{TLS: outer})

	unknown := Certified(untrusted)
	unknown.RootCAs = outer.RootCAs
	WantError(t, ErrOf(newAgent(t, "unknown", ferry.Config{TLS: unknown}).Connect(ctx, owner.Addr())), ferry.ErrDenied)
	Must(newAgent(t, "friend", ferry.Config{TLS: Certified(trusted)}).Connect(ctx, owner.Addr()))
}

func TestTLSHidesTheBytes(t *testing.T) {
	p, forward := newProxiedPair(t, ferry.Config{TLS: Certified(trusted)})
	theirs, mine := make([]byte, 8), []byte("in clear")
	Check(t, p.Copy(p.Remote(theirs).All(), p.Local(mine).All()))
	WantBytes(t, theirs, mine)
	if forward.Saw(mine) || !forward.Saw([]byte("FERRY")) {
		t.Fatal("the proxy should have seen the preamble, and not the bytes")
	}
}

func TestTLSWithoutAnAuthorityIsRefused(t *testing.T) {
	config := Certified(trusted)
	config.RootCAs = nil
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{TLS: config})), nil, "neither ClientCAs nor RootCAs")
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{TLS: new(tls.Config)})), nil, "no certificate")
}
