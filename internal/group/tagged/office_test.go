package tagged

import (
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/tcp"
)

// An offer that crosses the farewell is refused, and nothing acknowledges that.
func TestClosingGoesOnOnceItsLastNoticeHasGone(t *testing.T) {
	withScene(t, tcp.Transport{}, func(s *scene) {
		o, ctx := s.box.office, Context(t)
		o.mu.Lock()
		o.closing = true
		o.routes[1].refuse(1, errGroupClosed)
		o.await(ctx, o.routes[1].isSettled)
		o.unlock()
		if ctx.Err() != nil {
			t.Error("it was not woken")
		}
	})
}
