package conn

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/conn/handshake"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAQueueWhoseHandshakesSucceedEvictsNone(t *testing.T) {
	for _, succeeded := range []bool{false, true} {
		q, evicted := handshakeQueue{capacity: 2, grace: time.Hour}, false
		q.tryEnter(func() { evicted = true })
		slow := q.pending.Front()
		slow.Value = pendingHandshake{-2 * q.grace, slow.Value.(pendingHandshake).evict}
		q.tryEnter(nil)(succeeded)
		q.tryEnter(nil)
		if entered := q.tryEnter(nil) != nil; entered == succeeded || evicted == succeeded {
			t.Errorf("after a handshake for which succeeded is %v, entered is %v and evicted is %v", succeeded, entered, evicted)
		}
	}
}

func TestTheBacklogIsBounded(t *testing.T) {
	q := handshakeQueue{capacity: 1, grace: time.Hour}
	leave, ctx := q.tryEnter(nil), Context(t)
	entered := make(chan func(bool))
	for range backlogFactor {
		go func() { entered <- q.enterFromBacklog(ctx, nil) }()
	}
	Eventually(t, "the backlog to fill", func() bool { return q.backlog.Load() == backlogFactor })
	go func() { entered <- q.enterFromBacklog(ctx, nil) }()
	if Await(t, entered, "a refusal") != nil {
		t.Fatal("one too many got in")
	}
	for range backlogFactor {
		leave(true)
		leave = Await(t, entered, "the next to get in")
	}
}

// dialSilently opens a connection that sends nothing. The channels tell when the acceptor has sent its preamble, and hung up.
func dialSilently(t *testing.T, m *Manager) (conn net.Conn, greeted, hungUp <-chan error) {
	conn = Must(net.Dial("tcp", m.Addr()))
	t.Cleanup(func() { _ = conn.Close() })
	greeting := make(chan error, 1)
	return conn, greeting, Begin(func() error {
		greeting <- ErrOf(conn.Read(make([]byte, 1)))
		return ErrOf(io.ReadAll(conn))
	})
}

func TestAFullQueueMakesConnectionsWait(t *testing.T) {
	owner := newManager(t, func(c *Config) { c.MaxHandshakes = 2 })
	first, greeted, _ := dialSilently(t, owner)
	Check(t, Await(t, greeted, "a greeting"))
	_, greeted, hungUp := dialSilently(t, owner)
	Check(t, Await(t, greeted, "a greeting"))
	_, greeted, _ = dialSilently(t, owner)
	WantPending(t, greeted, "a third connection")
	WantPending(t, hungUp, "a connection that has time left")
	Check(t, first.Close())
	Check(t, Await(t, greeted, "the waiting connection to enter"))
}

func TestSilentConnectionsCannotLockAPeerOut(t *testing.T) {
	const capacity = 8
	owner, dialer := newManager(t, func(c *Config) { c.MaxHandshakes = capacity }), newManager(t, nil)
	for _, q := range []*handshakeQueue{&owner.unauthenticated, &owner.authenticated} {
		q.mu.Lock()
		q.grace = 500 * time.Millisecond
		q.mu.Unlock()
	}
	var authenticated, unauthenticated []<-chan error
	for range capacity {
		raw := Must(dialTCP(t.Context(), owner.Addr()))
		conn := Must(handshake.Dial(t.Context(), raw, dialer.policy, handshake.Credential{Kind: handshake.Ticket, Key: owner.ticketKey[:]}))
		Must(conn.Identify())
		authenticated = append(authenticated, Begin(func() error { return ErrOf(io.ReadAll(conn)) }))
	}
	for range capacity {
		_, greeted, hungUp := dialSilently(t, owner)
		Check(t, Await(t, greeted, "a greeting"))
		unauthenticated = append(unauthenticated, hungUp)
	}
	Check(t, dialer.Connect(Context(t), owner.Ticket(), join))
	for _, hangUps := range [][]<-chan error{authenticated, unauthenticated} {
		Check(t, Await(t, hangUps[0], "the oldest connection to be evicted"))
		WantPending(t, hangUps[capacity-1], "the latest connection")
	}
}

func TestABurstOfDialersAllConnect(t *testing.T) {
	owner := newManager(t, func(c *Config) { c.MaxHandshakes = 4 })
	var dials []<-chan error
	for range 24 {
		dialer := newManager(t, nil)
		dials = append(dials, Begin(func() error { return dialer.Connect(t.Context(), owner.Ticket(), join) }))
	}
	for _, dial := range dials {
		Check(t, Await(t, dial, "a dialer"))
	}
}
