package bench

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

// An outcome is what a round came to.
type outcome struct {
	*tally               // of all initiators, with the targets' CPU time too
	initiators  []*tally // each one's own
	targetBytes int64
	fallback    string
}

func (s *session) runRound(ctx context.Context, r round, check bool) (outcome, error) {
	if _, err := s.ask(ctx, s.config.initiators(), order{Verb: prepare, Plan: r.plan}); err != nil {
		return outcome{}, err
	}
	if !check {
		return s.runLoad(ctx, r, true)
	}

	// Filling only scattered blocks would leave them in the cache.
	fill := fillBlocks
	if s.config.scatters() {
		fill = fillPool
	}
	result, err := s.runChecked(ctx, r, fill, true)
	if err != nil {
		return outcome{}, err
	}
	// The timed runs of a request all moved the same bytes, so one that did nothing would go unseen. One
	// more run, of new bytes, shows that starting a request again really moves them.
	r.Distinct = min(r.Distinct, s.config.inFlight())
	r.count = r.Distinct
	_, err = s.runChecked(ctx, r, fillBlocks, false)
	return result, err
}

func (s *session) runChecked(ctx context.Context, r round, fill verb, timed bool) (outcome, error) {
	s.editions++
	if _, err := s.askAll(ctx, order{Verb: fill, Plan: r.plan, Edition: s.editions}); err != nil {
		return outcome{}, err
	}
	result, err := s.runLoad(ctx, r, timed)
	if err == nil {
		_, err = s.askAll(ctx, order{Verb: verify, Plan: r.plan, Edition: s.editions})
	}
	return result, err
}

func (s *session) runLoad(ctx context.Context, r round, timed bool) (outcome, error) {
	initiators := s.config.initiators()
	if _, err := s.askAll(ctx, order{Verb: getReady, Plan: r.plan, Count: r.count, SplitEvery: r.splitEvery, LeadIn: timed}); err != nil {
		return outcome{}, err
	}
	start := time.Now()
	_, err := s.ask(ctx, initiators, order{Verb: runLoad})
	wall := time.Since(start)
	if err != nil {
		return outcome{}, err
	}
	answers, err := s.askAll(ctx, order{Verb: account})
	if err != nil {
		return outcome{}, err
	}
	result := combine(answers[:initiators], answers[initiators:], wall)
	result.fallback = firstFallback(answers)
	result.targetBytes, err = s.agree(ctx, answers, result.Bytes)
	return result, err
}

// combine takes the time from rank 0's order until the last answer. Initiators share no clock, so only that is sure to
// cover all of their runs. The longest of their own times would overstate the bandwidth if they did not overlap.
func combine(initiators, targets []answer, wall time.Duration) outcome {
	result := outcome{tally: newTally()}
	for _, a := range initiators {
		result.add(a.Tally)
		result.initiators = append(result.initiators, a.Tally)
	}
	result.Wall = wall
	if len(initiators) == 1 {
		result.Wall = initiators[0].Tally.Wall
	}
	for _, a := range targets {
		result.CPU += time.Duration(float64(a.CPU) * min(1, float64(result.Wall)/float64(max(a.Span, 1))))
	}
	return result
}

// agree holds all that the initiators have completed so far to all that the targets have served. It returns the
// targets' count of the latest bytes, or zero if they cannot know.
func (s *session) agree(ctx context.Context, answers []answer, latest int64) (int64, error) {
	initiators := s.config.initiators()
	var completed int64
	for _, a := range answers[:initiators] {
		completed += a.Moved
		if !a.Counted {
			return 0, nil
		}
	}
	// A target counts a chunk just after it has answered it.
	for pause := time.Millisecond; ; pause *= 2 {
		var served int64
		for _, a := range answers[initiators:] {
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
		answers, err = s.askAll(ctx, order{Verb: countBytes})
		if err != nil {
			return 0, err
		}
	}
}
