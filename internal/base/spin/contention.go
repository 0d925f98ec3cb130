package spin

import (
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

const (
	maxYieldPause = 100 * time.Millisecond
	// Contention is over after calmYields that have lost nothing, or after contendedFor with no evidence, which outlasts
	// the gaps between an engine's transfers.
	calmYields   = 32
	contendedFor = time.Second
)

// contention is what the yields of long work have shown. Its times are on the clock.
type contention struct {
	noYieldUntil, until atomic.Int64
	calm                atomic.Int32
}

var cores contention

// YieldCore comes between two steps of long work. A thread that wakes on a busy core can otherwise wait milliseconds for
// it. An offer that other long work takes up loses a whole turn, so a pause follows that bounds the loss to a twentieth.
func YieldCore() {
	now := clock.Now()
	if now < time.Duration(cores.noYieldUntil.Load()) {
		return
	}
	yieldCore()
	cores.record(now, clock.Now()-now)
}

// Contended reports whether long work has lately had to share its core: two calls to YieldCore, close together, have
// each lost a turn.
func Contended() bool { return cores.lastsAt(clock.Now()) }

func (c *contention) lastsAt(now time.Duration) bool { return int64(now) < c.until.Load() }

func (c *contention) record(began, lost time.Duration) {
	if lost <= preempted {
		if c.lastsAt(began) && c.calm.Add(1) >= calmYields {
			c.until.Store(0)
		}
		return
	}
	c.calm.Store(0)
	previous := c.noYieldUntil.Swap(int64(began + min(20*lost, maxYieldPause)))
	if previous != 0 && began < time.Duration(previous)+maxYieldPause {
		c.until.Store(int64(began + contendedFor))
	}
}
