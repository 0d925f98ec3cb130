package groupbench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/group"
	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/bench"
)

// Run is one rank's part in a sweep. Only rank 0 reports.
func Run(ctx context.Context, g *group.Group, c Config, report *Reporter) error {
	if err := sameSettings(ctx, g, &c); err != nil {
		return err
	}
	if err := agree(ctx, g, c.Validate(ranksOnThisHost(g))); err != nil {
		return err
	}
	return newSweep(&c, g).run(ctx, report)
}

func ranksOnThisHost(g *group.Group) (ranks []int) {
	hosts := g.Hosts()
	for rank, host := range hosts {
		if host == hosts[g.Rank()] {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

type sweep struct {
	config *Config
	group  *group.Group
	work   workload
	seed   int
}

func newSweep(c *Config, g *group.Group) *sweep {
	return &sweep{config: c, group: g, work: c.element().newWorkload(c, g, c.poolCount(g.Rank()))}
}

func (s *sweep) run(ctx context.Context, report *Reporter) error {
	for _, count := range s.config.counts() {
		row, err := s.measure(ctx, count)
		if err != nil {
			return fmt.Errorf("%s of %d bytes: %w", s.config.Operation.Name, s.config.bytes(count), err)
		}
		if s.group.Rank() == 0 {
			err = report.row(s.config, row)
		}
		if err := agree(ctx, s.group, err); err != nil {
			return err
		}
	}
	return nil
}

func (s *sweep) measure(ctx context.Context, count int) (Row, error) {
	c, g := s.config, s.group
	once, err := s.work.prepare(count)
	if err != nil {
		return Row{}, err
	}
	t := timer{group: g, call: once, apart: c.Operation.Rooted()}
	calls, err := s.warmUp(ctx, t, c.bytes(count))
	if err != nil {
		return Row{}, err
	}

	s.reset()
	own, err := t.run(ctx, calls)
	if err != nil {
		return Row{}, err
	}
	spent := make([]time.Duration, g.Size())
	if err := group.Allgather(ctx, g, spent, []time.Duration{own}, nil); err != nil {
		return Row{}, err
	}
	if c.Check {
		if err := s.verify(ctx, once); err != nil {
			return Row{}, err
		}
	}

	row := newRow(c, c.bytes(count), calls, spent)
	row.Hosts = slices.Max(g.Hosts()) + 1
	for rank := range g.Size() {
		row.Encrypted = row.Encrypted || g.Encrypted(rank)
	}
	row.Path, row.Fallback, err = findPaths(ctx, g)
	return row, err
}

// reset also touches every page, so that no timed call pays for a fault.
func (s *sweep) reset() {
	s.seed++
	s.work.reset(s.seed)
}

// warmUp returns how many calls to time.
func (s *sweep) warmUp(ctx context.Context, t timer, size int64) (calls int64, err error) {
	c := s.config
	s.reset()
	if c.Warmup == bench.Auto {
		err = t.warmUp(ctx, size)
	} else {
		_, err = t.run(ctx, c.Warmup)
	}
	if err != nil || c.Iterations != bench.Auto {
		return c.Iterations, err
	}
	return t.callsToFillRow(ctx)
}

// verify checks what the timed calls left, unless they fed on their own results. One more call on new input
// then catches an operation that works only the first time.
func (s *sweep) verify(ctx context.Context, once call) error {
	if !s.config.InPlace {
		if err := agree(ctx, s.group, s.work.verify()); err != nil {
			return err
		}
	}
	s.reset()
	if err := once(ctx); err != nil {
		return err
	}
	return agree(ctx, s.group, s.work.verify())
}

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
