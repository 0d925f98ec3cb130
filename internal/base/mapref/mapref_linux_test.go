package mapref

import (
	"context"
	"io"
	"net"
	"os"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/socketdir"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func sendInfo(conn *net.UnixConn) error { return ErrOf(conn.Write([]byte("extra"))) }

func into(extra []byte) Exchange {
	return func(conn *net.UnixConn) error { return ErrOf(io.ReadFull(conn, extra)) }
}

func TestAServerHearsOfItsLastHolder(t *testing.T) {
	server, extra, released := Must(Serve("", sendInfo)), make([]byte, 5), make(chan struct{})
	first, second := Must(Acquire(Context(t), "", server.Token, into(extra))), Must(Acquire(Context(t), "", server.Token, into(extra)))
	WantBytes(t, extra, []byte("extra"))
	asked := Begin(func() error { first.Wait(); return nil })
	WantPending(t, asked, "the request to unmap")
	if !server.Withdraw(func() { close(released) }) {
		t.Fatal("no reference is held")
	}
	Check(t, Await(t, asked, "the request to unmap"))
	WantError(t, ErrOf(Acquire(Context(t), "", server.Token, into(extra))), nil, "withdrawn")
	first.Close()
	WantPending(t, released, "the last reference")
	second.Close()
	Await(t, released, "the last reference")
}

func TestAnUnauthenticatedClientGetsNothingAndHoldsNothing(t *testing.T) {
	server := Must(Serve("", sendInfo))
	silent := Must(net.Dial("unix", server.Token.socket().abstract()))
	defer silent.Close()
	wrong := server.Token
	wrong[len(wrong)-1]++
	WantError(t, ErrOf(Acquire(Context(t), "", wrong, into(make([]byte, 1)))), nil, "not granted")
	if server.Withdraw(nil) {
		t.Fatal("a reference is held")
	}
}

func TestAcquiringFromAFrozenServerEndsWithItsContext(t *testing.T) {
	server := Must(Serve("", sendInfo))
	server.Withdraw(nil)
	defer Must(net.Listen("unix", server.Token.socket().abstract())).Close()
	ctx, cancel := context.WithCancel(t.Context())
	taken := Begin(func() error { return ErrOf(Acquire(ctx, "", server.Token, into(make([]byte, 1)))) })
	WantPending(t, taken, "the reference")
	cancel()
	WantError(t, Await(t, taken, "the reference"), context.Canceled)
}

func TestAnImpostorThatTakesOverTheNameIsNotBelieved(t *testing.T) {
	server := Must(Serve("", sendInfo))
	server.Withdraw(nil)
	impostor := Must(net.Listen("unix", server.Token.socket().abstract()))
	defer impostor.Close()
	taken := Begin(func() error { return ErrOf(Acquire(Context(t), "", server.Token, into(make([]byte, 1)))) })
	conn := Must(impostor.Accept())
	defer conn.Close()
	heard := make([]byte, 64)
	Must(conn.Read(heard))
	Must(conn.Write(heard))
	WantError(t, Await(t, taken, "the reference"), nil, "another process")
}

func TestAReferenceEndsThoughAForkedChildHasItsSocket(t *testing.T) {
	server, released := Must(Serve("", sendInfo)), make(chan struct{})
	held := Must(Acquire(Context(t), "", server.Token, into(make([]byte, 5))))
	inherited := Must(held.conn.File())
	defer func() { Check(t, inherited.Close()) }()
	server.Withdraw(func() { close(released) })
	held.Close()
	Await(t, released, "the reference to end")
}

func TestServersShareOneSocketUntilTheLastIsWithdrawn(t *testing.T) {
	dir, extra := Must(socketdir.Open(ShortTempDir(t))), make([]byte, 5)
	first := Must(Serve(dir, sendInfo))
	second := Must(Serve(dir, func(conn *net.UnixConn) error { return ErrOf(conn.Write([]byte("other"))) }))
	wantSockets := func(n int) {
		t.Helper()
		if sockets := Must(os.ReadDir(string(dir))); len(sockets) != n {
			t.Fatalf("the directory has %v", sockets)
		}
	}
	wantSockets(1)
	first.Close()
	WantError(t, ErrOf(Acquire(Context(t), dir, first.Token, into(extra))), nil, "withdrawn")

	Check(t, second.listener.sockets[0].Close()) // as if it were in another network namespace
	WantError(t, ErrOf(Acquire(Context(t), "", second.Token, into(extra))), nil, "SocketDir")
	Must(Acquire(Context(t), dir, second.Token, into(extra))).Close()
	WantBytes(t, extra, []byte("other"))
	second.Close()
	wantSockets(0)
}

func TestAWaitForHoldersLeavesOutEarlierWithdrawals(t *testing.T) {
	server := Must(Serve("", sendInfo))
	held := Must(Acquire(Context(t), "", server.Token, into(make([]byte, 5))))
	server.Withdraw(func() {})
	if AwaitReleased(Cancelled(), 0) || !AwaitReleased(Cancelled(), clock.Now()+1) {
		t.Error("the wait is not for exactly the later withdrawals")
	}
	held.Close()
	if !AwaitReleased(Context(t), 0) {
		t.Error("a reference is still held")
	}
}
