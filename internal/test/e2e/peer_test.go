package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestIPv6(t *testing.T) {
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		Lacks(t, "IPv6 loopback", err)
	}
	Check(t, probe.Close())
	p := newPair(t, ferry.Config{Listen: "[::1]:0", Secret: []byte("a secret, and long enough"), Transports: tcpOnly().Transports})
	if !strings.HasPrefix(p.Owner.Addr(), "[::1]:") || Must(p.Initiator.Connect(p.Ctx, p.Owner.Addr())) != p.Peer {
		t.Fatalf("address %s does not lead to the peer that the ticket does", p.Owner.Addr())
	}
	theirs, mine := make([]byte, 2<<20), Noise(1, 2<<20)
	Check(t, p.Copy(p.Remote(theirs).All(), p.Local(mine).All()))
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
	if !Aside(t) {
		return
	}
	dialer := newAgent(t, "dialer", ferry.Config{Secret: []byte("a secret, and long enough"), PeerTimeout: time.Second})
	for greeting, cause := range map[string]string{
		"SSH-2.0-OpenSSH\r\n": "not a Ferry agent",
		"FERRY\x00\x63\x00":   "wire version 99, and this one speaks 2",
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

// An agent of version 1 names both versions in its own error, for which it needs this one's preamble.
func TestWireVersion1IsRefusedInBothDirections(t *testing.T) {
	const version1, version2 = "FERRY\x00\x01\x00", "FERRY\x00\x02\x00"
	const cause = "the other agent speaks wire version 1, and this one speaks 2"
	speakVersion1 := func(conn net.Conn) error {
		defer conn.Close()
		Check(t, conn.SetDeadline(time.Now().Add(Patience)))
		Must(conn.Write([]byte(version1)))
		got, err := io.ReadAll(conn)
		if err == nil && string(got) != version2 {
			err = fmt.Errorf("got %q, want the preamble alone", got)
		}
		return err
	}
	var log bytes.Buffer
	agent := newAgent(t, "agent", ferry.Config{Secret: []byte("a secret, and long enough"), Logger: slog.New(slog.NewTextHandler(&log, nil))})

	listener := Closing(t, Must(net.Listen("tcp", "127.0.0.1:0")))
	accepted := Begin(func() error { return speakVersion1(Must(listener.Accept())) })
	WantError(t, ErrOf(agent.Connect(Context(t), listener.Addr().String())), ferry.ErrPeerLost, cause)
	Check(t, Await(t, accepted, "the old acceptor"))

	Check(t, speakVersion1(Must(net.Dial("tcp", agent.Addr()))))
	// Once the agent starts to close, it logs no more refusals.
	Eventually(t, "the handshake to end", func() bool { return GoroutinesIn("conn.(*Manager).admit") == 0 })
	Check(t, agent.Close())
	if !strings.Contains(log.String(), cause) {
		t.Errorf("the log does not name the versions:\n%s", &log)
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
	if p := newPair(t, ferry.Config{}); p.Peer.Path() != "shm" || p.Peer.Fallback() != nil {
		t.Fatalf("the path is %s, because %v", p.Peer.Path(), p.Peer.Fallback())
	}
}

func TestThereIsOnePeerForEachInstance(t *testing.T) {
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
