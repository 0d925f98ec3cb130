package engine

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
)

func newLimitedAgent(t *testing.T, shrink func(*Limits)) *Agent {
	config := Config{
		Name: "limited", Listen: "127.0.0.1:0", PeerTimeout: time.Hour, Logger: slog.New(slog.DiscardHandler),
		Transports: []transport.Transport{tcp.Transport{}}, Limits: DefaultLimits,
	}
	shrink(&config.Limits)
	a := Must(NewAgent(config))
	t.Cleanup(func() { Check(t, a.Close()) })
	return a
}

func TestNoPeerIsAdmittedPastTheLimits(t *testing.T) {
	owner := newLimitedAgent(t, func(l *Limits) { l.Peers, l.Unread = 2, 1000 })
	connect := func() (*Peer, error) { return newAgent(t).Connect(t.Context(), owner.Ticket()) }
	first, second := Must(connect()), Must(connect())
	WantError(t, ErrOf(connect()), errs.ErrLimit, "2 peers")

	// Unread notifications outlive their sender, so peers that come and go could otherwise fill any memory.
	Check(t, first.Notify(t.Context(), ApplicationChannel, make([]byte, 1000)))
	first.Close()
	Eventually(t, "the peer to go", func() bool { return owner.peerCount() == 1 })
	WantError(t, ErrOf(connect()), errs.ErrLimit, "unread notifications")
	Must(second.agent.Connect(t.Context(), owner.Ticket()))
	Must(owner.NextNotification(t.Context(), ApplicationChannel))
	Must(connect())
}

func TestAChannelTakesNoNotificationsUntilItIsOpened(t *testing.T) {
	const channel = ApplicationChannel + 1
	receiver := newAgent(t)
	peer := Must(newAgent(t).Connect(t.Context(), receiver.Ticket()))
	sent := Begin(func() error { return peer.Notify(t.Context(), channel, nil) })
	WantPending(t, sent, "the notification")
	receiver.OpenChannel(channel)
	Check(t, Await(t, sent, "the notification"))
}

func TestEventsThatNobodyReadsAreBoundedAndCounted(t *testing.T) {
	const limit, failures = 8, 100
	small := func(l *Limits) { l.Events = limit }
	owner, writer := newLimitedAgent(t, small), newLimitedAgent(t, small)
	drain := func() (kinds string, total int) {
		for e, err := owner.NextEvent(Cancelled()); err == nil; e, err = owner.NextEvent(Cancelled()) {
			kinds, total = kinds+fmt.Sprint(e.Kind), total+1+e.Missed
		}
		return kinds, total
	}
	peer := Must(writer.Connect(t.Context(), owner.Ticket()))
	nothing := func(r *Region) *list.List { return list.Range(r.Region, 0, 0) }
	share := Must(owner.Share(nothing(Must(owner.Register(nil))), ShareOptions{Writable: true}))
	dst, src := nothing(Must(peer.Open(t.Context(), share.Name()))), nothing(Must(writer.Register(nil)))
	reportsWaiting := func() int {
		peer.mu.Lock()
		defer peer.mu.Unlock()
		return len(peer.failures)
	}

	owner.events.mu.Lock() // which holds the answers up
	for range failures {
		WantError(t, writer.Copy(Cancelled(), dst, src, nil), context.Canceled)
	}
	waiting := reportsWaiting()
	owner.events.mu.Unlock()
	Eventually(t, "the reports", func() bool { return reportsWaiting() == 0 })
	if kinds, total := drain(); waiting != limit || kinds != "133" || total != 1+failures {
		t.Fatalf("%d reports waited, and events of kinds %s stand for %d", waiting, kinds, total)
	}

	for range limit {
		Must(newAgent(t).Connect(t.Context(), owner.Ticket())).Close()
		Eventually(t, "the peer to go", func() bool { return owner.peerCount() == 1 })
	}
	if kinds, total := drain(); kinds != "12121212" || total != 2*limit {
		t.Fatalf("events of kinds %s stand for %d", kinds, total)
	}
}
