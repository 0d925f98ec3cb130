package ferry_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/testkit"
)

func TestABadTicketIsDeniedAndNeverPrinted(t *testing.T) {
	ctx, owner, dialer := Context(t), newAgent(t, "owner", ferry.Config{}), newAgent(t, "dialer", ferry.Config{})
	ticket := owner.Ticket()
	credential := ticket[strings.LastIndex(ticket, "/")+1:]
	changed := func(at int) string {
		replacement := "A"
		if ticket[at] == 'A' {
			replacement = "B"
		}
		return ticket[:at] + replacement + ticket[at+1:]
	}
	for bad, cause := range map[string]string{
		changed(len(ticket) - 1):               "the ticket is wrong",
		changed(len(ticket) - len(credential)): "not the run",
		ticket[:len(ticket)-3]:                 "cut short",
		ticket[3:]:                             "does not have the form",
		"ferry1/nowhere/" + credential:         "not host:port",
		owner.Addr():                           "use the agent's ticket",
	} {
		err := ErrOf(dialer.Connect(ctx, bad))
		WantError(t, err, ferry.ErrDenied, cause)
		if strings.Contains(err.Error(), credential[30:50]) {
			t.Errorf("the error shows the credential: %v", err)
		}
	}
	WantError(t, ErrOf(dialer.Connect(ctx, "decoder-3")), ferry.ErrNotFound, `"decoder-3"`, "no directory")
	if peers := owner.Peers(); len(peers) != 0 {
		t.Fatalf("%d peers got in", len(peers))
	}
}

func TestATicketIsGoodForOneRun(t *testing.T) {
	p := newPair(t, "tcp", tcpOnly())
	ticket, address, remote := p.owner.Ticket(), p.owner.Addr(), p.remote(make([]byte, 8))
	Check(t, p.owner.Close())
	Await(t, p.peer.Done(), "the goodbye")
	WantError(t, ErrOf(p.initiator.Connect(p.ctx, ticket)), ferry.ErrPeerLost, "refused")

	restarted := newAgent(t, "owner", ferry.Config{Listen: address})
	WantError(t, ErrOf(p.initiator.Connect(p.ctx, ticket)), ferry.ErrDenied, "earlier run")
	if Must(p.initiator.Connect(p.ctx, restarted.Ticket())) == p.peer {
		t.Fatal("the new run is taken for the old one")
	}
	WantError(t, p.copy(remote.All(), p.local(make([]byte, 8)).All()), ferry.ErrPeerLost)
}

func TestASecretAdmitsByAddressThroughOnePort(t *testing.T) {
	ctx, secret := Context(t), []byte("a secret that must stay off the wire")
	with := func(secret []byte) *ferry.Agent {
		return newAgent(t, "agent", ferry.Config{Secret: secret, Transports: tcpOnly().Transports})
	}
	owner := with(secret)
	forward := newProxy(t, owner.Addr())
	WantError(t, ErrOf(with([]byte("another")).Connect(ctx, forward.Addr())), ferry.ErrDenied, "the secret is wrong")
	WantError(t, ErrOf(with(secret).Connect(ctx, with(nil).Addr())), ferry.ErrDenied, "has no secret")

	p := &pair{t: t, ctx: ctx, owner: owner, initiator: with(secret)}
	p.peer = Must(p.initiator.Connect(ctx, forward.Addr()))
	pool := forward.Connections()
	theirs, mine := make([]byte, 16<<20), bytes.Repeat([]byte("in clear"), 2<<20)
	Check(t, p.copy(p.remote(theirs).All(), p.local(mine).All()))
	WantBytes(t, theirs, mine)
	if forward.Saw(secret) || !forward.Saw([]byte("in clear")) {
		t.Error("the proxy should have seen the bytes, and not the secret")
	}
	if now := forward.Connections(); now != pool {
		t.Errorf("the pool grew from %d connections to %d", pool, now)
	}
}

func TestIPv6(t *testing.T) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		Lacks(t, "IPv6 loopback", err)
	}
	Check(t, probe.Close())
	p := newPair(t, "tcp", ferry.Config{Listen: "[::1]:0", Secret: []byte("s"), Transports: tcpOnly().Transports})
	if !strings.HasPrefix(p.owner.Addr(), "[::1]:") || Must(p.initiator.Connect(p.ctx, p.owner.Addr())) != p.peer {
		t.Fatalf("address %s does not lead to the peer that the ticket does", p.owner.Addr())
	}
	theirs, mine := make([]byte, 2<<20), Noise(1, 2<<20)
	Check(t, p.copy(p.remote(theirs).All(), p.local(mine).All()))
	WantBytes(t, theirs, mine)
}

func TestBadSettingsAreNamed(t *testing.T) {
	taken := newAgent(t, "first", ferry.Config{}).Addr()
	if !strings.HasPrefix(taken, "127.0.0.1:") {
		t.Fatalf("the default listener is %s", taken)
	}
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Listen: taken})), syscall.EADDRINUSE, taken)
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Listen: "::1:80"})), nil, "too many colons")
	WantError(t, ErrOf(ferry.NewAgent("", ferry.Config{})), nil, "name")
	WantError(t, ErrOf(ferry.NewAgent(strings.Repeat("n", 1025), ferry.Config{})), ferry.ErrLimit)
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{PeerTimeout: 10})), ferry.ErrRange, "PeerTimeout is 10ns")
	WantError(t, ErrOf(ferry.NewAgent("a", ferry.Config{Transports: make([]ferry.Transport, 1)})), nil, "zero Transport")
}

func TestConnectNamesWhatAnswersInPlaceOfAnAgent(t *testing.T) {
	dialer := newAgent(t, "dialer", ferry.Config{Secret: []byte("s"), PeerTimeout: time.Second})
	for greeting, cause := range map[string]string{
		"SSH-2.0-OpenSSH\r\n": "not a Ferry agent",
		"FERRY\x00\x63\x00":   "wire version 99, and this one speaks 1",
		"":                    "no answer within 1s",
	} {
		listener := Must(net.Listen("tcp", "127.0.0.1:0"))
		answered := make(chan net.Conn, 1)
		go func() {
			conn := Must(listener.Accept())
			Must(conn.Write([]byte(greeting)))
			answered <- conn
		}()
		WantError(t, ErrOf(dialer.Connect(Context(t), listener.Addr().String())), ferry.ErrPeerLost, cause)
		Check(t, errors.Join((<-answered).Close(), listener.Close()))
	}
	WantError(t, ErrOf(dialer.Connect(Cancelled(), dialer.Addr())), context.Canceled)
}

func TestATicketsAddressesAreTriedInTurn(t *testing.T) {
	ctx, owner, other := Context(t), newAgent(t, "owner", ferry.Config{}), newAgent(t, "other", ferry.Config{})
	dialer := newAgent(t, "dialer", ferry.Config{PeerTimeout: 4 * time.Second})
	silent, dead := Must(net.Listen("tcp", "127.0.0.1:0")), Must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	Check(t, dead.Close())
	at := func(addresses ...string) string {
		return strings.Replace(owner.Ticket(), owner.Addr(), strings.Join(addresses, ","), 1)
	}
	if err := ErrOf(dialer.Connect(ctx, at(dead.Addr().String(), other.Addr()))); !errors.Is(err, ferry.ErrPeerLost) {
		t.Errorf("with the agent down and another on loopback, got %v", err)
	}
	if peer := Must(dialer.Connect(ctx, at(silent.Addr().String(), dead.Addr().String(), other.Addr(), owner.Addr()))); peer.Name() != "owner" {
		t.Errorf("reached %q", peer.Name())
	}
}

func TestAConnectThatIsCutShortLeavesNoPeerBehind(t *testing.T) {
	config := tcpOnly()
	config.PeerTimeout = time.Hour
	owner, dialer := newAgent(t, "owner", config), newAgent(t, "dialer", config)
	// The deadline closes in on the very end of the set-up.
	for deadline, attempt := time.Millisecond, 0; attempt < 150; attempt++ {
		ctx, cancel := context.WithTimeout(t.Context(), deadline)
		if peer, err := dialer.Connect(ctx, owner.Ticket()); err == nil {
			Check(t, peer.Close())
			deadline -= deadline / 20
		} else {
			WantError(t, err, context.DeadlineExceeded)
			deadline += deadline / 20
		}
		cancel()
		Eventually(t, "the owner to have no peer", func() bool { return len(owner.Peers()) == 0 })
	}
}

func TestAFallbackIsExplainedOnBothSides(t *testing.T) {
	var log bytes.Buffer
	ctx, owner := Context(t), newAgent(t, "owner", tcpOnly())
	dialer := newAgent(t, "dialer", ferry.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	for _, peer := range []*ferry.Peer{Must(dialer.Connect(ctx, owner.Ticket())), owner.Peers()[0]} {
		if peer.Path() != "tcp" {
			t.Errorf("the path is %s", peer.Path())
		}
		WantError(t, peer.Fallback(), nil, "shm: not among the accepting agent's transports")
	}
	Check(t, dialer.Close())
	if !strings.Contains(log.String(), "fallback") {
		t.Errorf("the log has no word of it:\n%s", log.String())
	}

	strict := newAgent(t, "strict", ferry.Config{Transports: []ferry.Transport{ferry.Shm()}})
	WantError(t, ErrOf(strict.Connect(ctx, owner.Ticket())), nil, "no transport works", "shm")
}

func TestSharedMemoryIsTheDefaultOnOneHost(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("shared memory needs Linux")
	}
	if p := newPair(t, "shm", ferry.Config{}); p.peer.Path() != "shm" || p.peer.Fallback() != nil {
		t.Fatalf("the path is %s, because %v", p.peer.Path(), p.peer.Fallback())
	}
}

func TestThereIsOnePeerForEachRun(t *testing.T) {
	for _, config := range []ferry.Config{{}, tcpOnly()} {
		for range 10 {
			ctx, a, b := Context(t), newAgent(t, "a", config), newAgent(t, "b", config)
			var dialers sync.WaitGroup
			peers := make([]*ferry.Peer, 6)
			for i := range peers {
				from, to := a, b
				if i%2 == 1 {
					from, to = b, a
				}
				dialers.Go(func() { peers[i] = Must(from.Connect(ctx, to.Ticket())) })
			}
			dialers.Wait()
			Check(t, peers[0].Notify(ctx, nil))
			if Must(b.NextNotification(ctx)).From != peers[1] {
				t.Fatal("the notification comes from another *Peer")
			}
			for i, peer := range peers {
				if live := []*ferry.Agent{a, b}[i%2].Peers(); len(live) != 1 || live[0] != peer {
					t.Fatalf("Connect %d gave %p, and the live peers are %v", i, peer, live)
				}
			}
		}
	}
}

func TestConnectWorksAgainAfterEitherSideCloses(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p *pair) {
		local := p.local(make([]byte, 8))
		for round := range 10 {
			old, back, remote := p.peer, p.owner.Peers()[0], p.remote(make([]byte, 8))
			closer, other, want := old, back, ferry.ErrClosed
			if round%2 == 1 && back != old {
				closer, other, want = back, old, ferry.ErrPeerLost
			}
			Check(t, errors.Join(closer.Close(), closer.Close()))
			p.peer = Must(p.initiator.Connect(p.ctx, p.owner.Ticket()))

			Await(t, other.Done(), "the other side to hear")
			WantError(t, old.Err(), want)
			WantError(t, p.copy(local.All(), remote.All()), want)
			WantError(t, old.Notify(p.ctx, nil), want)
			WantError(t, ErrOf(old.Open(p.ctx, "any")), want)
			Check(t, p.copy(local.All(), p.remote(make([]byte, 8)).All()))
		}
	})
}
