package handshake

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A scriptedConn is a connection whose other end sends fixed bytes whatever it receives, and then hangs up.
type scriptedConn struct {
	net.Conn
	input  *bytes.Reader
	output bytes.Buffer
	closed bool
}

func (m *scriptedConn) Read(p []byte) (int, error)  { return m.input.Read(p) }
func (m *scriptedConn) Write(p []byte) (int, error) { return m.output.Write(p) }
func (m *scriptedConn) RemoteAddr() net.Addr        { return nil }
func (m *scriptedConn) Close() error                { m.closed = true; return nil }

func script(t testing.TB, preamble string, messages ...any) []byte {
	b := bytes.NewBufferString(preamble)
	for _, message := range messages {
		if cause, ok := message.(error); ok {
			Check(t, wire.Refuse(b, cause))
		} else {
			Check(t, wire.Send(b, message))
		}
	}
	return b.Bytes()
}

// password has a key that no error could hold by chance.
var password = Credential{Kind: Secret, Key: []byte("xq7-vz3-kj9")}

const plainPreamble, securePreamble = "FERRY\x00\x02\x00", "FERRY\x01\x02\x00"

// fuzzAdmission holds that no fixed bytes get in, since each proof must cover a nonce that is new.
func fuzzAdmission(f *testing.F, admit func(*testing.T, net.Conn, Policy) (*Conn, error)) {
	config := Must(NewPolicy(Certified(1), EncryptionAuto)).ForAddress("127.0.0.1:1")
	f.Add([]byte(plainPreamble), false)
	f.Add([]byte(plainPreamble), true)
	f.Add([]byte("FERRY\x02\x02\x00\x15\x03\x03\x00\x02\x02\x28"), false)
	f.Add(script(f, plainPreamble, errs.New(errs.ErrDenied, "\x1b[2J\n")), false)
	f.Add([]byte(securePreamble+"\x15\x03\x03\x00\x02\x02\x28"), true) // an alert
	f.Add(append(script(f, securePreamble, wire.Challenge{}), "\x15\x03\x03\x00\x02\x02\x28"...), true)
	hello := &scriptedConn{input: bytes.NewReader([]byte(securePreamble))}
	_, _ = Dial(f.Context(), hello, config, password)
	f.Add(hello.output.Bytes(), true)

	f.Fuzz(func(t *testing.T, b []byte, useTLS bool) {
		other, config := &scriptedConn{input: bytes.NewReader(b)}, config
		if !useTLS {
			config = Policy{}
		}
		conn, err := admit(t, other, config)
		if conn != nil || err == nil || !other.closed {
			t.Fatalf("got %v and error %v, and the connection is closed: %v", conn, err, other.closed)
		}
		WantPlainText(t, err)
		if told := other.output.String() + err.Error(); strings.Contains(told, string(password.Key)) && !bytes.Contains(b, password.Key) {
			t.Fatalf("the key is in %q", told)
		}
		expected := useTLS || (len(b) > 5 && b[5]&2 != 0) || wire.IsRefusal(err)
		for _, kind := range []error{errs.ErrDenied, errs.ErrProtocol, io.EOF, io.ErrUnexpectedEOF} {
			expected = expected || errors.Is(err, kind)
		}
		if !expected {
			t.Fatalf("got %v", err)
		}
	})
}

func FuzzAcceptor(f *testing.F) {
	nonce := make([]byte, nonceSize)
	stale := Must(deriveKeys(password.Key, nonce, nonce, nil))
	for _, hello := range []wire.Hello{
		{Credential: Secret, Nonce: nonce, Proof: stale.dialer},
		{Credential: Secret, Nonce: nonce},
		{Credential: Secret, Nonce: nonce[1:]},
		{Credential: Certificate, Setup: "S", Nonce: nonce},
	} {
		f.Add(script(f, plainPreamble, hello), false)
	}
	fuzzAdmission(f, func(t *testing.T, conn net.Conn, config Policy) (*Conn, error) {
		return Accept(t.Context(), conn, config, func(kind, _ string) ([]byte, error) {
			if kind != Secret {
				return nil, errs.ErrDenied
			}
			return password.Key, nil
		})
	})
}

func FuzzDialer(f *testing.F) {
	nonce := make([]byte, nonceSize)
	stale := Must(deriveKeys(password.Key, nonce, nonce, nil))
	f.Add(script(f, plainPreamble, wire.Challenge{Nonce: nonce}, wire.Welcome{Proof: stale.acceptor}), false)
	f.Add(script(f, plainPreamble, wire.Challenge{Nonce: nonce}, wire.Welcome{}), false)
	f.Add(script(f, plainPreamble, wire.Challenge{}, wire.Welcome{}), false)
	fuzzAdmission(f, func(t *testing.T, conn net.Conn, config Policy) (*Conn, error) {
		return Dial(t.Context(), conn, config, password)
	})
}

// The fuzzer cannot sign, so its fields are also signed for it, to reach the checks that come after.
func FuzzIdentify(f *testing.F) {
	private := ed25519.NewKeyFromSeed(Noise(1, ed25519.SeedSize))
	public := []byte(private.Public().(ed25519.PublicKey))
	signed := func(t testing.TB, key string, id Identity) []byte {
		out := new(scriptedConn)
		Check(t, (&Conn{Conn: out, Key: []byte(key)}).Introduce(&Self{id, public, private}))
		return out.output.Bytes()
	}
	identify := func(b []byte) (Identity, error) {
		return (&Conn{Conn: &scriptedConn{input: bytes.NewReader(b)}, Key: []byte("this connection")}).Identify()
	}
	honest := Identity{instanceOf(public), "honest", time.Second}
	genuine := signed(f, "this connection", honest)
	f.Add(genuine, "name", int64(MinPeerTimeout))
	f.Add(bytes.Replace(genuine, []byte("honest"), []byte("forged"), 1), "name", int64(MinPeerTimeout-1))
	f.Add(bytes.Replace(genuine, []byte(":1000"), []byte(":2000"), 1), "name", int64(-1))
	f.Add(signed(f, "another connection", Identity{Name: "other", PeerTimeout: time.Second}), strings.Repeat("x", wire.MaxName), int64(time.Hour))
	f.Add(script(f, "", wire.Identity{PublicKey: public[1:]}), strings.Repeat("x", wire.MaxName+1), int64(time.Hour))

	f.Fuzz(func(t *testing.T, b []byte, name string, timeout int64) {
		// A key of small order verifies for anyone, but it then names an instance that is nobody's.
		if id, err := identify(b); err != nil {
			WantPlainText(t, err)
		} else if id.Instance == honest.Instance && id != honest {
			t.Fatalf("%+v was forged", id)
		}
		want := Identity{honest.Instance, strings.ToValidUTF8(name, ""), time.Duration(timeout)}
		got, err := identify(signed(t, "this connection", want))
		if len(want.Name) > wire.MaxName || want.PeerTimeout < MinPeerTimeout {
			WantError(t, err, errs.ErrProtocol)
		} else if got != want {
			t.Fatalf("got %+v and error %v", got, err)
		}
	})
}
