package handshake

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A fakeAddrConn claims other addresses than its own.
type fakeAddrConn struct {
	net.Conn
	local, remote string
}

func (c fakeAddrConn) LocalAddr() net.Addr  { return &net.TCPAddr{IP: net.ParseIP(c.local)} }
func (c fakeAddrConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(c.remote)} }

// admit returns the errors of both ends.
func admit(t *testing.T, near, far net.Conn, dialer, acceptor Policy, claim Credential) (dialErr, acceptErr error) {
	accepted := Begin(func() error {
		return ErrOf(Accept(t.Context(), far, acceptor, func(string, string) ([]byte, error) { return claim.Key, nil }))
	})
	return ErrOf(Dial(t.Context(), near, dialer, claim)), Await(t, accepted, "the acceptor")
}

func TestAConnectionIsEncryptedIfEitherEndAsks(t *testing.T) {
	const auto, on, off = EncryptionAuto, EncryptionOn, EncryptionOff
	for _, c := range []struct {
		dialer, acceptor Encryption
		dialed, caller   string // as each end sees the other
		want             bool
	}{
		{auto, auto, "127.0.0.1", "::1", false},
		{auto, auto, "10.0.0.2", "10.0.0.1", true},
		{auto, auto, "127.0.0.1", "172.17.0.1", true}, // a container's published port
		{auto, auto, "10.0.0.2", "127.0.0.6", true},   // a proxy beside the acceptor
		{off, auto, "10.0.0.2", "10.0.0.1", true},
		{auto, off, "10.0.0.2", "10.0.0.1", true},
		{off, off, "10.0.0.2", "10.0.0.1", false},
		{on, off, "127.0.0.1", "127.0.0.1", true},
		{auto, on, "127.0.0.1", "127.0.0.1", true},
	} {
		near, far := socketPair(t)
		dialErr, acceptErr := admit(t, fakeAddrConn{near, c.caller, c.dialed}, fakeAddrConn{far, c.dialed, c.caller},
			Policy{Encryption: c.dialer}, Policy{Encryption: c.acceptor}, secret)
		if got := !bytes.Contains(near.written.Bytes(), []byte("proof")); dialErr != nil || acceptErr != nil || got != c.want {
			t.Errorf("%+v: encrypted is %v, with errors %v and %v", c, got, dialErr, acceptErr)
		}
	}
}

// Nobody checks the certificate, so someone in the middle can end TLS on both sides. The proofs must then fail.
func TestSomeoneInTheMiddleCannotRelayTheProofs(t *testing.T) {
	for _, acceptor := range []Encryption{EncryptionOn, EncryptionOff} {
		near, middleIn := socketPair(t)
		middleOut, far := socketPair(t)
		go func() {
			// It says that it does not ask for TLS, which takes an acceptor that does not either into the clear.
			_, _ = wire.ReceivePreamble(middleIn)
			_, _ = middleOut.Write(wire.Preamble{}.Append(nil))
			theirs, _ := wire.ReceivePreamble(middleOut)
			challenge, _ := wire.Receive[wire.Challenge](middleOut)
			_, _ = middleIn.Write(wire.Preamble{}.Append(nil))
			_ = wire.Send(middleIn, challenge)
			in, out := tls.Server(middleIn, Must(anonymousTLS())), middleOut.Conn
			if theirs.Encrypt {
				out = tls.Client(out, Must(anonymousTLS()))
			}
			go func() { _, _ = io.Copy(in, out) }()
			_, _ = io.Copy(out, in)
		}()
		dialErr, acceptErr := admit(t, near, far, Policy{Encryption: EncryptionOn}, Policy{Encryption: acceptor}, secret)
		WantError(t, dialErr, errs.ErrDenied, "the secret is wrong")
		WantError(t, acceptErr, errs.ErrDenied)
	}
}

func TestALocalKeyCountsOnlyWithinOneHost(t *testing.T) {
	const here, there = "10.0.0.1", "10.0.0.2"
	private := NewKey(true)
	for _, key := range [][]byte{[]byte(NoSecret), NewKey(false), private} {
		for _, c := range []struct{ dialed, caller string }{
			{here, here},
			{"127.0.0.1", "127.0.0.1"},
			{there, here}, // only the dialer can tell
			{here, there}, // only the acceptor can
		} {
			near, far := socketPair(t)
			dialErr, acceptErr := admit(t, fakeAddrConn{near, here, c.dialed}, fakeAddrConn{far, here, c.caller}, Policy{}, Policy{},
				Credential{Kind: Listed, Key: key})
			for _, err := range []error{dialErr, acceptErr} {
				if c.dialed == c.caller || bytes.Equal(key, private) {
					Check(t, err)
				} else {
					WantError(t, err, errs.ErrDenied, "set FERRY_SECRET")
				}
			}
		}
	}
}

// A released agent sends its preamble, reads ours and hangs up, perhaps with the start of TLS unread.
func TestAnAgentOfAnotherVersionIsNamedAsSuch(t *testing.T) {
	for _, policy := range []Policy{{}, {Encryption: EncryptionOn}} {
		for _, admit := range []func(net.Conn) error{
			func(conn net.Conn) error { return ErrOf(Dial(t.Context(), conn, policy, secret)) },
			func(conn net.Conn) error { return ErrOf(Accept(t.Context(), conn, policy, findSecret)) },
		} {
			ours, theirs := socketPair(t)
			got := make([]byte, len(plainPreamble))
			released := Begin(func() error {
				return errors.Join(ErrOf(theirs.Write([]byte("FERRY\x00\x01\x00"))), ErrOf(io.ReadFull(theirs, got)), theirs.Close())
			})
			WantError(t, admit(ours), errs.ErrProtocol, "speaks wire version 1, and this one speaks 2")
			Check(t, <-released)
			if string(got[:5]) != "FERRY" || got[6] != wire.Version {
				t.Errorf("the released agent got %q", got)
			}
		}
	}
}

// Whoever answers has proved nothing when the Challenge is due, not even a certificate. A refusal there could pass for the
// agent's own, and one such as "busy" ends the dials to all of its other addresses.
func TestARefusalInPlaceOfTheChallengeIsNotBelieved(t *testing.T) {
	for _, policy := range []Policy{{}, Must(NewPolicy(Certified(1), EncryptionAuto)).ForAddress("127.0.0.1:1")} {
		near, far := socketPair(t)
		Must(far.Write(policy.preamble(far).Append(nil)))
		Check(t, wire.Refuse(far, errs.New(errs.ErrBusy, "a stranger's words")))
		_, err := Dial(t.Context(), near, policy, secret)
		if !errors.Is(err, errs.ErrProtocol) || errors.Is(err, errs.ErrBusy) || strings.Contains(err.Error(), "words") {
			t.Errorf("got %v", err)
		}
	}
}
