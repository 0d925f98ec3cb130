package tagged

import (
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
)

// An RTS that crosses the last frame is refused, and nothing acknowledges a
// refusal.
func TestClosingGoesOnOnceItsLastControlFrameIsSent(t *testing.T) {
	withFixture(t, tcp.Transport{}, func(s *fixture) {
		m, ctx := s.comm.matcher, Context(t)
		m.mu.Lock()
		m.closing = true
		m.remotes[1].refuse(1, errGroupClosed)
		m.await(ctx, m.remotes[1].isDrained)
		m.unlock()
		if ctx.Err() != nil {
			t.Error("it was not woken")
		}
	})
}
