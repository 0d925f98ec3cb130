package mapref

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func sendTerms(conn *net.UnixConn) error { return ErrOf(conn.Write([]byte("terms"))) }

func into(terms []byte) Exchange {
	return func(conn *net.UnixConn) error { return ErrOf(io.ReadFull(conn, terms)) }
}

func TestALessorHearsOfItsLastHolder(t *testing.T) {
	lessor, terms, vacated := Must(Serve(sendTerms)), make([]byte, 5), make(chan struct{})
	first, second := Must(Acquire(Context(t), lessor.Token, into(terms))), Must(Acquire(Context(t), lessor.Token, into(terms)))
	WantBytes(t, terms, []byte("terms"))
	asked := Begin(func() error { first.Wait(); return nil })
	WantPending(t, asked, "the recall")
	if !lessor.Withdraw(func() { close(vacated) }) {
		t.Fatal("no lease is held")
	}
	Check(t, Await(t, asked, "the recall"))
	WantError(t, ErrOf(Acquire(Context(t), lessor.Token, into(terms))), nil, "withdrawn")
	first.Close()
	WantPending(t, vacated, "the last lease")
	second.Close()
	Await(t, vacated, "the last lease")
}

func TestAStrangerGetsNothingAndHoldsNothing(t *testing.T) {
	lessor := Must(Serve(sendTerms))
	silent := Must(net.Dial("unix", lessor.Token.address()))
	defer silent.Close()
	wrong := lessor.Token
	wrong[len(wrong)-1]++
	WantError(t, ErrOf(Acquire(Context(t), wrong, into(make([]byte, 1)))), nil, "not granted")
	if lessor.Withdraw(nil) {
		t.Fatal("a lease is held")
	}
}

func TestTakingFromAFrozenLessorEndsWithItsContext(t *testing.T) {
	lessor := Must(Serve(sendTerms))
	lessor.Withdraw(nil)
	defer Must(net.Listen("unix", lessor.Token.address())).Close()
	ctx, cancel := context.WithCancel(t.Context())
	taken := Begin(func() error { return ErrOf(Acquire(ctx, lessor.Token, into(make([]byte, 1)))) })
	WantPending(t, taken, "the lease")
	cancel()
	WantError(t, Await(t, taken, "the lease"), context.Canceled)
}

func TestAStrangerThatTakesOverTheNameIsNotBelieved(t *testing.T) {
	lessor := Must(Serve(sendTerms))
	lessor.Withdraw(nil)
	stranger := Must(net.Listen("unix", lessor.Token.address()))
	defer stranger.Close()
	taken := Begin(func() error { return ErrOf(Acquire(Context(t), lessor.Token, into(make([]byte, 1)))) })
	conn := Must(stranger.Accept())
	defer conn.Close()
	heard := make([]byte, 64)
	Must(conn.Read(heard))
	Must(conn.Write(heard))
	WantError(t, Await(t, taken, "the lease"), nil, "a stranger")
}

func TestALeaseEndsThoughAForkedChildHasItsSocket(t *testing.T) {
	lessor, vacated := Must(Serve(sendTerms)), make(chan struct{})
	held := Must(Acquire(Context(t), lessor.Token, into(make([]byte, 5))))
	inherited := Must(held.conn.File())
	defer func() { Check(t, inherited.Close()) }()
	lessor.Withdraw(func() { close(vacated) })
	held.Close()
	Await(t, vacated, "the lease to end")
}
