package engine

import (
	"context"
	"sync/atomic"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// A mending transport is unreachable for its first two dials.
type mending struct {
	faulty
	dials *atomic.Int32
}

func (m mending) Dial(ctx context.Context, s transport.Setup, address string) (*transport.Link, error) {
	if m.dials.Add(1) <= 2 {
		return nil, transport.ErrUnreachable
	}
	return m.faulty.Dial(ctx, s, address)
}

func TestAPeerGoesBackToAPreferredTransportOnceThatCanBeReached(t *testing.T) {
	t.Parallel()
	preferred := mending{dials: new(atomic.Int32)}
	owner := newAgent(t, preferred)
	p := Must(newAgent(t, preferred).Connect(Context(t), owner.Ticket()))
	epoch := p.epoch.Load()
	WantError(t, p.Fallback(), nil, "cannot be reached")
	Eventually(t, "the preferred transport", func() bool { return p.Fallback() == nil })
	startWrite(t, p, owner, 1<<20)()
	if links := p.epoch.Load() - epoch; links != 1 {
		t.Fatalf("there have been %d more links, though only one try has worked", links)
	}
}
