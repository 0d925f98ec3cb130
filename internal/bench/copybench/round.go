package copybench

import (
	"context"
	"fmt"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
)

// A round is count requests from each initiator.
type round struct {
	plan
	count, splitEvery int
}

// An outcome is the result of a round.
type outcome struct {
	*totals               // of all initiators, with the targets' CPU time too
	initiators  []*totals // each one's own
	targetBytes int64
	fallback    string
}

func (rn *runner) runRound(ctx context.Context, r round, check bool) (outcome, error) {
	if _, err := rn.ask(ctx, rn.config.initiators(), command{Kind: prepare, Plan: r.plan}); err != nil {
		return outcome{}, err
	}
	if !check {
		return rn.runLoad(ctx, r, true)
	}

	// Filling only scattered blocks would leave them in the cache.
	fill := fillBlocks
	if rn.config.scatters() {
		fill = fillPool
	}
	result, err := rn.runChecked(ctx, r, fill, true)
	if err != nil {
		return outcome{}, err
	}
	// The timed transfers of a request all moved the same bytes, so one that did
	// nothing would go unseen. One more, of new bytes, shows that starting a
	// request again really moves them.
	r.Distinct = min(r.Distinct, rn.config.inFlight())
	r.count = r.Distinct
	_, err = rn.runChecked(ctx, r, fillBlocks, false)
	return result, err
}

func (rn *runner) runChecked(ctx context.Context, r round, fill commandKind, timed bool) (outcome, error) {
	rn.pattern++
	if _, err := rn.askAll(ctx, command{Kind: fill, Plan: r.plan, Pattern: rn.pattern}); err != nil {
		return outcome{}, err
	}
	result, err := rn.runLoad(ctx, r, timed)
	if err == nil {
		_, err = rn.askAll(ctx, command{Kind: verify, Plan: r.plan, Pattern: rn.pattern})
	}
	return result, err
}

func (rn *runner) runLoad(ctx context.Context, r round, timed bool) (outcome, error) {
	initiators := rn.config.initiators()
	if _, err := rn.askAll(ctx, command{Kind: getReady, Plan: r.plan, Count: r.count, SplitEvery: r.splitEvery, WakeUp: timed}); err != nil {
		return outcome{}, err
	}
	start := time.Now()
	_, err := rn.ask(ctx, initiators, command{Kind: runLoad})
	wall := time.Since(start)
	if err != nil {
		return outcome{}, err
	}
	replies, err := rn.askAll(ctx, command{Kind: getTotals})
	if err != nil {
		return outcome{}, err
	}
	result := combine(replies[:initiators], replies[initiators:], wall)
	result.fallback = firstFallback(replies)
	result.targetBytes, err = rn.checkCounts(ctx, replies, result.Bytes)
	return result, err
}

// combine takes the time from rank 0's command until the last reply. Initiators
// share no clock, so only that is sure to cover all their transfers. The
// longest of their own times would overstate the bandwidth if they did not
// overlap.
func combine(initiators, targets []reply, wall time.Duration) outcome {
	result := outcome{totals: newTotals()}
	for _, a := range initiators {
		result.add(a.Totals)
		result.initiators = append(result.initiators, a.Totals)
	}
	result.Wall = wall
	if len(initiators) == 1 {
		result.Wall = initiators[0].Totals.Wall
	}
	for _, a := range targets {
		result.CPU += time.Duration(float64(a.CPU) * min(1, float64(result.Wall)/float64(max(a.Span, 1))))
	}
	return result
}

// checkCounts compares all that the initiators have completed so far with all
// that the targets have served. It returns the targets' count of the latest
// bytes, or zero if they cannot know.
func (rn *runner) checkCounts(ctx context.Context, replies []reply, latest int64) (int64, error) {
	initiators := rn.config.initiators()
	var completed int64
	for _, a := range replies[:initiators] {
		completed += a.Moved
		if !a.Counted {
			return 0, nil
		}
	}
	// A target counts a chunk just after it has answered it.
	for pause := time.Millisecond; ; pause *= 2 {
		var served int64
		for _, a := range replies[initiators:] {
			served += a.Moved
		}
		if served == completed {
			return served - (completed - latest), nil
		}
		if served > completed || pause > time.Second {
			return 0, fmt.Errorf("the initiators have completed %d bytes, but the targets have counted %d", completed, served)
		}
		clock.Sleep(ctx, pause)
		var err error
		replies, err = rn.askAll(ctx, command{Kind: countBytes})
		if err != nil {
			return 0, err
		}
	}
}
