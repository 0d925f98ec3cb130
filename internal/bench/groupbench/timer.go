package groupbench

import (
	"context"
	"time"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/base/clock"
)

const (
	rowTime         = 200 * time.Millisecond
	trialTime       = rowTime / 10
	leastIterations = 3

	mostWarmup, leastWarmup = 500, 2
	warmupBytes             = 64 << 20
	warmupTime              = 500 * time.Millisecond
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
	batches, callsEach := int64(1), calls
	if t.apart {
		batches, callsEach = calls, 1
	}
	for range batches {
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

// trial returns how long some calls take the slowest rank, barriers included, so that all ranks decide alike.
func (t timer) trial(ctx context.Context, calls int64) (time.Duration, error) {
	start := clock.Now()
	if _, err := t.run(ctx, calls); err != nil {
		return 0, err
	}
	took := []time.Duration{clock.Now() - start}
	err := group.Allreduce(ctx, t.group, took, took, group.Max)
	return took[0], err
}

// warmUp makes the default number of calls. The limit on time is for hosts with far more ranks than cores.
func (t timer) warmUp(ctx context.Context, size int64) error {
	left := min(mostWarmup, max(leastWarmup, warmupBytes/max(size, 1)))
	var spent time.Duration
	for calls := int64(leastWarmup); left > 0 && spent < warmupTime; calls *= 2 {
		took, err := t.trial(ctx, min(calls, left))
		if err != nil {
			return err
		}
		left, spent = left-calls, spent+took
	}
	return nil
}

func (t timer) callsToFillRow(ctx context.Context) (int64, error) {
	for calls := int64(1); ; calls *= 4 {
		took, err := t.trial(ctx, calls)
		if err != nil {
			return 0, err
		}
		if took >= trialTime {
			return max(leastIterations, calls*int64(rowTime)/int64(took)), nil
		}
	}
}
