package copybench

import (
	"cmp"
	"context"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/bench"
)

const (
	roundsPerRow = 7
	// roundTime is what a round is sized to take, if the user gives no count.
	roundTime = 80 * time.Millisecond

	warmupBytes = 256 << 20

	// These bound the memory that a round's prepared requests take, and a row's comparisons with its baseline.
	maxDistinct    = 1 << 15
	maxPieces      = 1 << 22
	maxComparisons = 63

	// Of requests that come faster than one in splitPace, only one in sparseSplit is split into Post and Tx. It is
	// a prime, so as not to keep step with a ring or a pipeline.
	splitPace   = 20 * time.Microsecond
	sparseSplit = 17
)

// A baseline is the plainest way to do a row's work.
type baseline struct {
	name        string
	isRoundTrip bool
	// run returns the nanoseconds that one request, or one round trip, takes.
	run func(context.Context, baselineRound) (float64, error)
}

// A baselineRound has as many requests as Ferry's round, which took the given
// time.
type baselineRound struct {
	plan
	count int
	took  time.Duration
}

func (rn *runner) measureRow(ctx context.Context, sh shape) (Row, error) {
	c := rn.config
	pace, err := rn.warmUp(ctx, sh)
	if err != nil {
		return Row{}, err
	}
	base, sum := rn.backend.baselineFor(sh), newSummary(c.initiators())
	var baseTimes, ratios []float64
	for done, rounds := 0, 0; ; rounds++ {
		count := rn.nextCount(sh, rounds, done, pace)
		if count == 0 {
			break
		}
		rn.progress(rounds + 1)
		latest, err := rn.runRound(ctx, rn.newRound(sh, count, pace), c.Check)
		if err != nil {
			return Row{}, err
		}
		sum.add(latest)
		done, pace = done+count, paceOf(latest, count)
		if !c.Baseline || rounds >= maxComparisons {
			continue
		}
		// A plan of its own, because Ferry has just warmed the blocks of the last one.
		baseTime, err := base.run(ctx, baselineRound{rn.newPlan(sh, count), count, latest.Wall})
		if err != nil {
			return Row{}, err
		}
		ferryTime := float64(latest.Wall) / float64(count)
		if base.isRoundTrip {
			ferryTime *= float64(min(c.inFlight(), count)) // from one Start of a request to its next
		}
		baseTimes, ratios = append(baseTimes, baseTime), append(ratios, baseTime/ferryTime)
	}
	row := sum.row(c, sh, rn.profile, len(rn.pools))
	if c.Baseline {
		row.compare(base, stats.Median(baseTimes), stats.Median(ratios))
	}
	return row, nil
}

// paceOf returns the time from one of an initiator's requests to its next.
func paceOf(o outcome, count int) time.Duration { return max(o.Wall/time.Duration(count), 1) }

// warmUp returns a pace of zero if the user asked for none.
func (rn *runner) warmUp(ctx context.Context, sh shape) (pace time.Duration, _ error) {
	c := rn.config
	count := c.countFor(sh, c.Warmup)
	if count == bench.Auto {
		count = max(min(warmupBytes/sh.bytes()/c.flows(), rn.profile.warmupRequests), c.inFlight())
	}
	if count == 0 {
		return 0, nil
	}
	rn.progress(0)
	result, err := rn.runRound(ctx, rn.newRound(sh, count, 0), false)
	if err != nil {
		return 0, err
	}
	return paceOf(result, count), nil
}

// nextCount returns how many requests each initiator runs in the next round, or zero if the row is complete.
func (rn *runner) nextCount(sh shape, rounds, done int, pace time.Duration) (count int) {
	c := rn.config
	switch left := c.countFor(sh, c.Iterations) - done; {
	case c.Iterations != bench.Auto:
		// Multiples of the requests in flight, so that only the last round leaves a
		// thread idle.
		count = min(left, max(left/max(roundsPerRow-rounds, 1)/c.inFlight(), 1)*c.inFlight())
	case rounds == roundsPerRow:
		return 0
	case pace == 0:
		count = c.inFlight()
	default:
		count = max(int(roundTime/pace), 2*c.inFlight())
	}
	// Going round too few scattered blocks a second time would find them in the cache.
	if distinct, coversPool := rn.distinct(sh); c.scatters() && !coversPool {
		count = min(count, distinct)
	}
	return count
}

// distinct returns how many different requests a round may have.
func (rn *runner) distinct(sh shape) (requests int, coversPool bool) {
	c := rn.config
	if !c.scatters() {
		return c.inFlight(), false
	}
	fit := int(c.poolSize) / sh.bytes()
	requests = max(min(fit, maxDistinct, maxPieces/sh.Batch/c.flows()), c.inFlight())
	return requests, requests == fit
}

func (rn *runner) newRound(sh shape, count int, pace time.Duration) round {
	r := round{rn.newPlan(sh, count), count, 1}
	if cmp.Or(pace, splitPace) < splitPace {
		r.splitEvery = sparseSplit
	}
	return r
}

func (rn *runner) newPlan(sh shape, count int) plan {
	rn.seeds++
	distinct, _ := rn.distinct(sh)
	p := plan{Shape: sh, Distinct: min(distinct, count), Seed: rn.seeds, Flows: rn.config.flows()}
	if rn.config.scatters() {
		p.PoolBlocks = int(rn.config.poolSize) / sh.Block
	}
	return p
}
