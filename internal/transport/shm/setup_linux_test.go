package shm

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// A fakeSetup is a set-up in which a connection proves itself by sending one byte.
type fakeSetup struct{ transport.Setup }

func (fakeSetup) SocketDir() socketdir.Dir { return "" }
func (fakeSetup) WantsBulkLanes() bool     { return true }

func (fakeSetup) Authenticate(ctx context.Context, conn net.Conn) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, err := conn.Write([]byte{0})
	if err == nil {
		_, err = io.ReadFull(conn, []byte{0})
	}
	if err != nil {
		_ = conn.Close()
	}
	return err
}

func TestOtherConnectionsToTheSocketDoNotBreakTheSetUp(t *testing.T) {
	listener, err := Transport{}.Listen(fakeSetup{})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	silent, err1 := net.Dial("unix", listener.Address())
	fleeting, err2 := net.Dial("unix", listener.Address())
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	_ = fleeting.Close()

	accepted := make(chan error)
	go func() {
		link, err := listener.Accept(t.Context())
		if err == nil {
			link.Close()
		}
		accepted <- err
	}()
	link, err := Transport{}.Dial(t.Context(), fakeSetup{}, listener.Address())
	if err := errors.Join(err, <-accepted); err != nil {
		t.Fatal(err)
	}
	link.Close()
}

func TestTheProbeSaysWhyItFailed(t *testing.T) {
	listener, err := Transport{}.Listen(fakeSetup{})
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	if _, err := (Transport{}).Dial(t.Context(), fakeSetup{}, listener.Address()); err == nil || !strings.Contains(err.Error(), "another host") {
		t.Fatalf("got %v", err)
	}
}
