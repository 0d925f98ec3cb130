package handshake

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var secret = Credential{Kind: Secret, Key: []byte("the secret")}

// A recorder is a connection that keeps what it writes.
type recorder struct {
	net.Conn
	written bytes.Buffer
}

func (t *recorder) Write(p []byte) (int, error) {
	t.written.Write(p)
	return t.Conn.Write(p)
}

func socketPair(t *testing.T) (dialer, acceptor *recorder) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, dialErr := net.Dial("tcp", listener.Addr().String())
	far, acceptErr := listener.Accept()
	if err := errors.Join(dialErr, acceptErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return &recorder{Conn: near}, &recorder{Conn: far}
}

func findSecret(string, string) ([]byte, error) { return secret.Key, nil }

func handshakeBoth(t *testing.T, near, far net.Conn) (dialer, acceptor *Conn) {
	accepted := make(chan error)
	go func() {
		var err error
		acceptor, err = Accept(t.Context(), far, Policy{}, findSecret)
		accepted <- err
	}()
	dialer, err := Dial(t.Context(), near, Policy{}, secret)
	if err := errors.Join(err, <-accepted); err != nil {
		t.Fatal(err)
	}
	return dialer, acceptor
}

func TestARecordedHandshakeAdmitsNeitherSide(t *testing.T) {
	near, far := socketPair(t)
	dialer, acceptor := handshakeBoth(t, near, far)
	if !bytes.Equal(dialer.Key, acceptor.Key) || len(dialer.Key) != 32 {
		t.Fatal("the two ends do not share a key")
	}

	replay := func(recording *recorder) net.Conn {
		player, victim := socketPair(t)
		if _, err := io.Copy(player, &recording.written); err != nil {
			t.Fatal(err)
		}
		return victim
	}
	if _, err := Accept(t.Context(), replay(near), Policy{}, findSecret); !errors.Is(err, errs.ErrDenied) {
		t.Errorf("the acceptor says %v", err)
	}
	if _, err := Dial(t.Context(), replay(far), Policy{}, secret); !errors.Is(err, errs.ErrDenied) {
		t.Errorf("the dialer says %v", err)
	}
}

func TestAnIdentityNeedsItsPrivateKey(t *testing.T) {
	near, far := socketPair(t)
	dialer, acceptor := handshakeBoth(t, near, far)
	honest, err1 := NewSelf("honest", time.Second)
	impostor, err2 := NewSelf("honest", time.Second)
	if err := errors.Join(err1, err2, dialer.Introduce(honest)); err != nil {
		t.Fatal(err)
	}
	if id, err := acceptor.Identify(); err != nil || id != honest.Identity || id.Instance == (wire.InstanceID{}) {
		t.Fatalf("got %+v and error %v", id, err)
	}

	impostor.public = honest.public
	if err := dialer.Introduce(impostor); err != nil {
		t.Fatal(err)
	}
	if _, err := acceptor.Identify(); !errors.Is(err, errs.ErrProtocol) {
		t.Fatalf("got %v", err)
	}
}

func TestAnIdentityCannotBePassedOnToAThirdAgent(t *testing.T) {
	selves := make(map[string]*Self)
	for _, name := range []string{"dialer", "middle", "third"} {
		var err error
		selves[name], err = NewSelf(name, time.Second)
		if err != nil {
			t.Fatal(err)
		}
	}
	near, far := socketPair(t)
	dialer, middleIn := handshakeBoth(t, near, far)
	near, far = socketPair(t)
	middleOut, third := handshakeBoth(t, near, far)
	third.Key = dialer.Key // as the agent in the middle can arrange, by passing the nonces on

	err := errors.Join(middleIn.Introduce(selves["middle"]), third.Introduce(selves["third"]))
	_, identifyErr := dialer.Identify()
	err = errors.Join(err, identifyErr, dialer.Introduce(selves["dialer"]))
	overheard, receiveErr := wire.Receive[wire.Identity](middleIn)
	if err := errors.Join(err, receiveErr, wire.Send(middleOut, overheard)); err != nil {
		t.Fatal(err)
	}
	if id, err := third.Identify(); !errors.Is(err, errs.ErrProtocol) {
		t.Fatalf("got %+v and error %v", id, err)
	}
}
