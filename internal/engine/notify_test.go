package engine

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// lines is a log that a test can wait on.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestALongWaitForRoomIsLoggedOnceAndGoesOn(t *testing.T) {
	log, ctx, largest := make(lines, 100), Context(t), make([]byte, wire.MaxNotification)
	receiver := newAgent(t)
	sender := newAgentWith(t, func(c *Config) {
		c.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	})
	peer := Must(sender.Connect(ctx, receiver.Ticket()))
	Check(t, peer.Notify(ctx, ApplicationChannel, largest))
	Must(receiver.NextNotification(ctx, ApplicationChannel))
	for range 2 {
		Check(t, peer.Notify(ctx, ApplicationChannel, largest))
	}

	blocked := Begin(func() error { return peer.Notify(ctx, ApplicationChannel, nil) })
	Eventually(t, "the stall", func() bool {
		peer.mu.Lock()
		defer peer.mu.Unlock()
		c := &peer.credit[ApplicationChannel]
		if c.stalledSince != 0 {
			c.stalledSince -= longStall
		}
		return c.stalledSince != 0
	})
	if line := Await(t, log, "the log"); !strings.Contains(line, "waiting for room in the peer's queue") {
		t.Errorf("got %s", line)
	}
	time.Sleep(readerGrace + readerGrace/4)
	WantPending(t, blocked, "a notification to a receiver that has taken one")
	WantPending(t, log, "a second line")
	Must(receiver.NextNotification(ctx, ApplicationChannel))
	Check(t, Await(t, blocked, "the notification"))
}

// A closedGate never opens.
type closedGate struct{}

func (closedGate) Mark() func(context.Context) error {
	return func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
}

func TestAQueueThatHasRoomAgainIsNotBlamed(t *testing.T) {
	ctx, largest, receiver := Context(t), make([]byte, wire.MaxNotification), newAgent(t)
	peer := Must(newAgent(t).Connect(ctx, receiver.Ticket()))
	giveUp := func() error {
		brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		return peer.Notify(brief, ApplicationChannel, nil)
	}
	blames := func(err error) bool { return strings.Contains(err.Error(), "waiting for room") }
	Check(t, peer.Notify(ctx, ApplicationChannel, nil))
	Must(receiver.NextNotification(ctx, ApplicationChannel))
	for range 2 {
		Check(t, peer.Notify(ctx, ApplicationChannel, largest))
	}
	Eventually(t, "the full queue to be blamed", func() bool { return blames(giveUp()) })
	Must(receiver.NextNotification(ctx, ApplicationChannel))
	Eventually(t, "credit", func() bool {
		peer.mu.Lock()
		defer peer.mu.Unlock()
		return peer.credit[ApplicationChannel].bytes > 0
	})

	ahead := peer.newRequest(kindNotify)
	defer ahead.Close()
	Check(t, ahead.StartAfter(ctx, closedGate{}, []byte("ahead")))
	if err := giveUp(); !errors.Is(err, context.DeadlineExceeded) || blames(err) {
		t.Errorf("a notification that waited behind another got: %v", err)
	}
}
