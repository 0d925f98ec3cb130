package engine

import (
	"context"
	"testing"
	"time"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestABreakThatComesWithAFrameIsFoundWithoutAHeartbeat(t *testing.T) {
	owner := newAgentWithTimeout(t, time.Hour)
	p := Must(newAgentWithTimeout(t, time.Hour).Connect(Context(t), owner.Ticket()))
	Eventually(t, "credit, a wait for which would set a timer", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.credit[ApplicationChannel].bytes > 0
	})
	here, there := p.currentLink().first, owner.Peers()[0].currentLink().first
	Eventually(t, "the owner's lane", there.take)
	ctx, cancel := context.WithTimeout(Context(t), 5*time.Second)
	defer cancel()
	r := Must(p.StartNotify(ctx, ApplicationChannel, nil))
	done := r.Done()
	Eventually(t, "the notification to leave", func() bool {
		here.queue.mu.Lock()
		defer here.queue.mu.Unlock()
		return here.queue.inFlight == 1
	})
	Eventually(t, "the sender's lane", here.take)
	there.out.send(there.out.newHead(wire.Header{Op: wire.OpCancel, Slot: 1}))
	there.transport.Flush()
	there.link.abort(errReplaced)
	Eventually(t, "the owner's lane to stop", func() bool { return there.state.Load()&stopped != 0 })
	there.drop()
	Await(t, there.link.tornDown, "the owner's link to close")
	time.Sleep(Pause) // for every wake-up to come
	here.step()
	here.leave()
	Await(t, done, "the notification")
	Check(t, r.Wait())
}
