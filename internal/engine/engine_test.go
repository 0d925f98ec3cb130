package engine

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Package test/e2e tests the engine as users see it. These tests are for what the API cannot reach.

func TestMain(m *testing.M) { leaktest.Main(m) }

func newAgent(t testing.TB, transports ...transport.Transport) *Agent {
	return newAgentWithTimeout(t, 30*time.Second, transports...)
}

func newAgentWithTimeout(t testing.TB, peerTimeout time.Duration, transports ...transport.Transport) *Agent {
	return newAgentWith(t, func(c *Config) { c.PeerTimeout, c.Transports = peerTimeout, append(transports, c.Transports...) })
}

func newAgentWith(t testing.TB, change func(*Config)) *Agent {
	config := Config{
		Name: "agent", Listen: "127.0.0.1:0", PeerTimeout: 30 * time.Second, Logger: slog.New(slog.DiscardHandler),
		Transports: []transport.Transport{tcp.Transport{}}, Limits: DefaultLimits,
	}
	change(&config)
	a := Must(NewAgent(config))
	t.Cleanup(func() { _ = a.Close() })
	return a
}

func TestAFullChannelDoesNotHoldUpAnother(t *testing.T) {
	const internal = ApplicationChannel + 1
	receiver := newAgent(t)
	receiver.OpenChannel(internal)
	peer := Must(newAgent(t).Connect(t.Context(), receiver.Ticket()))
	Check(t, peer.Notify(t.Context(), ApplicationChannel, nil))
	Must(receiver.NextNotification(t.Context(), ApplicationChannel))
	largest := make([]byte, wire.MaxNotification)
	if err := errors.Join(peer.Notify(t.Context(), ApplicationChannel, largest), peer.Notify(t.Context(), ApplicationChannel, largest)); err != nil {
		t.Fatal(err)
	}
	blocked := peer.newRequest(kindNotify)
	defer blocked.Close()
	if err := errors.Join(blocked.Start(t.Context(), []byte("blocked")), peer.Notify(t.Context(), internal, []byte("internal"))); err != nil {
		t.Fatal(err)
	}
	done, _ := blocked.Poll()
	if notification := Must(receiver.NextNotification(t.Context(), internal)); string(notification.Data) != "internal" || done {
		t.Fatalf("got %.20q, and the blocked notification is done: %v", notification.Data, done)
	}
}

// A faulty transport makes a link of one stream, with one step of its set-up failing.
type faulty struct{ step string }

func (f faulty) Name() string { return "faulty" }

func (f faulty) Listen(s transport.Setup) (transport.Listener, error) {
	if f.step == "listen" {
		return nil, errors.New("listen failed")
	}
	return faultyListener{s, f}, nil
}

func (f faulty) Dial(ctx context.Context, s transport.Setup, _ string) (*transport.Link, error) {
	if f.step == "early dial" {
		return nil, errors.New("early dial failed")
	}
	conn, err := s.DialStream(ctx)
	return f.failAt("late dial", conn, err)
}

func (f faulty) failAt(step string, conn net.Conn, err error) (*transport.Link, error) {
	switch {
	case err != nil:
		return nil, err
	case f.step == step:
		return nil, errors.Join(errors.New(step+" failed"), conn.Close())
	}
	return tcp.Transport{}.Link(conn), nil
}

type faultyListener struct {
	setup  transport.Setup
	faulty faulty
}

func (faultyListener) Address() string { return "" }
func (faultyListener) Close()          {}

func (l faultyListener) Accept(ctx context.Context) (*transport.Link, error) {
	conn, err := l.setup.AcceptStream(ctx)
	return l.faulty.failAt("accept", conn, err)
}

func TestATransportThatFailsAtAnyStepIsPassedOverWithTheReason(t *testing.T) {
	for _, step := range []string{"listen", "early dial", "late dial", "accept"} {
		acceptor := newAgent(t, faulty{step: step})
		peer := Must(newAgent(t, faulty{step: step}).Connect(t.Context(), acceptor.Ticket()))
		for _, side := range []*Peer{peer, acceptor.Peers()[0]} {
			if why := side.Fallback(); why == nil || !strings.Contains(why.Error(), step+" failed") {
				t.Errorf("%s: the fallback is explained as %v", step, why)
			}
			if err := side.Notify(t.Context(), ApplicationChannel, nil); err != nil {
				t.Errorf("%s: %v", step, err)
			}
		}
	}
}

// inject sends a frame that the engine never would.
func inject(p *Peer, head, body []byte) {
	l := p.currentLink().first
	l.out.later(func() { l.out.sendBytes(head, body) })
}
