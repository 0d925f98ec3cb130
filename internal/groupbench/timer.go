package groupbench

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/clock"
)

const (
	rowTime         = 200 * time.Millisecond
	trialTime       = rowTime / 10
	leastIterations = 3

	mostWarmup, leastWarmup = 500, 2
	warmupBytes             = 64 << 20
)

// A timer times one call, on every rank at once.
type timer struct {
	group *group.Group
	call  call
	// apart puts an untimed barrier before each call. A rank that only sends could otherwise run ahead, and
	// the calls would overlap.
	apart bool
}

// run returns the time that this rank spends in so many calls.
func (t timer) run(ctx context.Context, calls int64) (spent time.Duration, err error) {
	stretches, callsEach := int64(1), calls
	if t.apart {
		stretches, callsEach = calls, 1
	}
	for range stretches {
		if err := t.group.Barrier(ctx); err != nil {
			return 0, err
		}
		start := clock.Now()
		for range callsEach {
			if err := t.call(ctx); err != nil {
				return 0, err
			}
		}
		spent += clock.Now() - start
	}
	return spent, nil
}

// callsToFillRow returns the same count on every rank, since all go by the slowest one's clock.
func (t timer) callsToFillRow(ctx context.Context) (int64, error) {
	for calls := int64(1); ; calls *= 4 {
		start := clock.Now()
		if _, err := t.run(ctx, calls); err != nil {
			return 0, err
		}
		took := []time.Duration{clock.Now() - start}
		if err := group.Allreduce(ctx, t.group, took, took, group.Max); err != nil {
			return 0, err
		}
		if took[0] >= trialTime {
			return max(leastIterations, calls*int64(rowTime)/int64(took[0])), nil
		}
	}
}

func defaultWarmup(size int64) int64 {
	return min(mostWarmup, max(leastWarmup, warmupBytes/max(size, 1)))
}
