package fault

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// A Lag adds up how long this process is kept waiting by a busy machine. To a peer that is silence, as a fault is.
type Lag struct{ sum atomic.Int64 }

// Total returns the sum so far.
func (l *Lag) Total() time.Duration { return time.Duration(l.sum.Load()) }

// Measure returns when ctx ends.
func (l *Lag) Measure(ctx context.Context) {
	const tick, coarseness = 5 * time.Millisecond, time.Millisecond
	for last := clock.Now(); clock.Sleep(ctx, tick); {
		now := clock.Now()
		l.sum.Add(int64(max(0, now-last-tick-coarseness)))
		last = now
	}
}
