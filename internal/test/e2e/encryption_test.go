package e2e

import (
	"bytes"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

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
