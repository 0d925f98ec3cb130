package e2e

import (
	"bytes"
	"crypto/tls"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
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

func TestEncryptionNeedsNoCertificates(t *testing.T) {
	for encryption, want := range map[ferry.Encryption]bool{ferry.EncryptionAuto: false, ferry.EncryptionOn: true} {
		config := tcpOnly()
		config.Secret = []byte("known to both of them")
		owner := newAgent(t, "owner", config)
		forward := newProxy(t, owner.Addr())
		config.Encryption = encryption
		p := conformance.Connect(t, newAgent(t, "dialer", config), forward.Addr())
		p.Owner = owner

		theirs, mine := make([]byte, 4<<20), bytes.Repeat([]byte("in clear"), 512<<10)
		Check(t, p.Copy(p.Remote(theirs).All(), p.Local(mine).All()))
		Check(t, p.Peer.Notify(p.Ctx, []byte("in clear")))
		WantBytes(t, theirs, mine)
		if hidden := !forward.Saw([]byte("in clear")); hidden != want || p.Peer.Encrypted() != want || owner.Peers()[0].Encrypted() != want {
			t.Errorf("with choice %d the bytes are hidden: %v, and the dialer says %v", encryption, hidden, p.Peer.Encrypted())
		}
	}
}

func TestSettingsThatAreNotSafeAreRefused(t *testing.T) {
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Secret: []byte("fifteen letters")})), ferry.ErrRange, "15 bytes", "at least 16")
	newAgent(t, "a", ferry.Config{Secret: []byte("sixteen letters.")})
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Encryption: 3})), ferry.ErrRange, "Config.Encryption")
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Encryption: ferry.EncryptionOff, TLS: Certified(1)})), nil, "encryption is off")
}
