package mapref

import (
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"os"
	"testing"
	"time"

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
	if !server.Withdraw(Range{}, func() { close(released) }) {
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
	if server.Withdraw(Range{}, nil) {
		t.Fatal("a reference is held")
	}
}

func TestAcquiringFromAFrozenServerEndsWithItsContext(t *testing.T) {
	server := Must(Serve("", sendInfo))
	server.Withdraw(Range{}, nil)
	defer Must(net.Listen("unix", server.Token.socket().abstract())).Close()
	ctx, cancel := context.WithCancel(t.Context())
	taken := Begin(func() error { return ErrOf(Acquire(ctx, "", server.Token, into(make([]byte, 1)))) })
	WantPending(t, taken, "the reference")
	cancel()
	WantError(t, Await(t, taken, "the reference"), context.Canceled)
}

func TestAnImpostorThatTakesOverTheNameIsNotBelieved(t *testing.T) {
	server := Must(Serve("", sendInfo))
	server.Withdraw(Range{}, nil)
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
	server.Withdraw(Range{}, func() { close(released) })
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

func TestAProofIsGoodAtOnlyOneSocket(t *testing.T) {
	dir := Must(socketdir.Open(ShortTempDir(t)))
	server := Must(Serve(dir, sendInfo))
	defer server.Close()
	for by, granted := range map[route]bool{byAbstract: false, byDir: true} {
		ref := &Ref{Must(dir.Dial(Context(t), server.Token.socket().inDir())).(*net.UnixConn)}
		if err := ref.ask(server.Token, by, into(make([]byte, 5))); (err == nil) != granted {
			t.Errorf("the proof for route %d got %v in the directory", by, err)
		}
		ref.Close()
	}
}

// withdrawnFrom returns the reference of another process, to a server that has been withdrawn.
func withdrawnFrom(t *testing.T, process uint64, memory Range) *Ref {
	server, released := Must(Serve("", sendInfo)), make(chan struct{})
	ref := &Ref{Must(net.Dial("unix", server.Token.socket().abstract())).(*net.UnixConn)}
	Check(t, binary.Write(ref.conn, binary.LittleEndian, greeting{server.Token.proof(byAbstract), process}))
	Check(t, into(make([]byte, len(server.Token.secret())+5))(ref.conn))
	server.Withdraw(memory, func() { close(released) })
	t.Cleanup(func() {
		ref.Close()
		Await(t, released, "the reference to end")
	})
	return ref
}

func TestAWaitForARangeLeavesOutOtherMemory(t *testing.T) {
	held := withdrawnFrom(t, 1, Range{100, 10})
	for memory, released := range map[Range]bool{{90, 10}: true, {110, 5}: true, {105, 0}: true, {90, 11}: false, {109, 5}: false, {0, math.MaxInt64}: false} {
		if AwaitReleased(Cancelled(), memory) != released {
			t.Errorf("whether %v is released is not %v", memory, released)
		}
	}
	held.Close()
	if !AwaitReleased(Context(t), Range{100, 10}) {
		t.Error("a reference is still held")
	}
}

func TestAFrozenHolderIsWaitedForOnce(t *testing.T) {
	const frozen, running, timeout = 1, 2, time.Hour
	await := func(since time.Duration) <-chan bool {
		result := make(chan bool, 1)
		go func() { result <- AwaitRunning(since, timeout) }()
		return result
	}
	withdrawnFrom(t, frozen, Range{})
	mu.Lock()
	for s, w := range withdrawals {
		w.began -= timeout
		withdrawals[s] = w
	}
	mu.Unlock()
	if !Await(t, await(clock.Now()), "a wait for no withdrawal") {
		t.Error("an earlier withdrawal has counted")
	}

	since := clock.Now()
	withdrawnFrom(t, frozen, Range{})
	late := withdrawnFrom(t, running, Range{})
	result := await(since)
	WantPending(t, result, "the wait for a running process")
	late.Close()
	if Await(t, result, "the wait to pass over a frozen process") {
		t.Error("the frozen process is said to have closed its reference")
	}
}
