// Package copybench measures copies between pools of memory and a [Backend]:
// other processes, files or objects. It uses only the public API.
//
// Rank 0 runs the sweep by sending commands, which every process handles as an
// initiator or a target. Each row of the sweep is measured in rounds, with the
// baseline's rounds in between, so that both see the same noise.
// docs/reference/bench.md defines every figure.
package copybench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/team"
)

// A runner is one process's part in a whole sweep. Rank 0's sends the commands,
// and handles them too.
type runner struct {
	node
	backend Backend
	team    *team.Team
	pattern bench.Pattern
	seeds   uint64
	// progress is told of each round before it is prepared. Round 0 is the warm-up.
	progress func(round int)
}

// Run measures the sweep against the back end. Of several processes, only rank
// 0 reports.
func Run(ctx context.Context, config Config, backend Backend, report *Reporter) error {
	err := withRunner(ctx, config, backend, func(ctx context.Context, s *runner, fallback string) error {
		defer report.Status("")
		report.Fallback(fallback)
		if err := report.begin(s.config, s.profile); err != nil {
			return err
		}
		shapes := slices.Collect(s.config.shapes())
		for i, sh := range shapes {
			s.progress = func(round int) { report.progress(i, len(shapes), sh, round) }
			row, err := s.measureRow(ctx, sh)
			if err != nil {
				return fmt.Errorf("%d blocks of %d bytes: %w", sh.Batch, sh.Block, err)
			}
			if err := report.row(row); err != nil {
				return err
			}
		}
		return nil
	})
	if left := new(cleanupError); ctx.Err() != nil && errors.As(err, left) {
		report.Notice("Not cleaned up: %v", left)
	}
	return err
}

// A sweep is what rank 0 does once all are connected. It is told why they are not on the preferred path, if so.
type sweep func(ctx context.Context, s *runner, fallback string) error

func withRunner(ctx context.Context, config Config, backend Backend, lead sweep) (err error) {
	memory, err := bench.PhysicalMemory()
	if err != nil {
		return fmt.Errorf("finding the size of this machine's memory: %w", err)
	}
	s := &runner{node: node{config: &config}, backend: backend, seeds: config.Seed, progress: func(int) {}}
	if err := config.validate(memory); err != nil {
		return err
	}
	s.profile, err = backend.profile(&config)
	if err != nil {
		return err
	}
	if err := config.sizePools(memory, s.profile.scatterPool); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(), backend.close(ctx)) }()
	s.team, err = backend.startTeam(ctx, &config)
	if err != nil {
		return err
	}
	return s.team.Leave(s.takePart(s.team.Context(), memory, lead))
}

func (rn *runner) takePart(ctx context.Context, memory int64, lead sweep) error {
	if err := rn.open(rn.team.Rank, memory); err != nil {
		return err
	}
	if rn.team.Rank < rn.config.initiators() {
		rn.role = newInitiator(&rn.node, rn.backend)
	} else {
		rn.role = &target{node: &rn.node, backend: rn.backend}
	}
	if rn.team.Rank > 0 {
		return rn.follow(ctx)
	}
	tickets, err := rn.askAll(ctx, command{Kind: getTicket})
	if err != nil {
		return err
	}
	connection := command{Kind: connect}
	for _, a := range tickets {
		connection.Tickets = append(connection.Tickets, a.Ticket)
	}
	replies, err := rn.ask(ctx, rn.config.initiators(), connection)
	if err != nil {
		return err
	}
	return lead(ctx, rn, firstFallback(replies))
}

// follow ends with the team's context.
func (rn *runner) follow(ctx context.Context) error {
	for {
		var cmd command
		if err := rn.team.Receive(0, &cmd); err != nil {
			return err
		}
		a, err := rn.handle(ctx, cmd)
		if err == nil {
			err = rn.team.Send(0, a)
		}
		if err == nil && a.then != nil {
			err = rn.runAndReport(a.then)
		}
		if err != nil {
			return err
		}
	}
}

// runAndReport runs a target's part of a baseline, and then sends a second reply, with the CPU time that it took.
func (rn *runner) runAndReport(work func() error) error {
	before := cpuTime()
	if err := work(); err != nil {
		return err
	}
	return rn.team.Send(0, reply{CPU: cpuTime() - before})
}

func (rn *runner) askAll(ctx context.Context, cmd command) ([]reply, error) {
	return rn.ask(ctx, rn.team.Size, cmd)
}

// ask has the first so many ranks handle a command at the same time, and
// returns their replies.
func (rn *runner) ask(ctx context.Context, ranks int, cmd command) (replies []reply, err error) {
	replies = make([]reply, ranks)
	for rank := 1; rank < ranks && err == nil; rank++ {
		err = rn.team.Send(rank, cmd)
	}
	if err == nil {
		replies[0], err = rn.handle(ctx, cmd)
	}
	for rank := 1; rank < ranks && err == nil; rank++ {
		err = rn.team.Receive(rank, &replies[rank])
	}
	return replies, err
}

func firstFallback(replies []reply) string {
	for _, a := range replies {
		if a.Fallback != "" {
			return a.Fallback
		}
	}
	return ""
}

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
	run         func(context.Context, baselineRound) (cost, error)
}

// A cost is the nanoseconds that one request, or one round trip, takes.
type cost struct {
	wall float64
	cpu  float64 // of every process, or zero if it is not known
}

func costOfEach(count int, wall, cpu time.Duration) cost {
	return cost{float64(wall) / float64(count), float64(cpu) / float64(count)}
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
	var baseTimes, baseCPUs, ratios []float64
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
		baseCost, err := base.run(ctx, baselineRound{rn.newPlan(sh, count), count, latest.Wall})
		if err != nil {
			return Row{}, err
		}
		ferryTime := float64(latest.Wall) / float64(count)
		if base.isRoundTrip {
			ferryTime *= float64(min(c.inFlight(), count)) // from one Start of a request to its next
		}
		baseTimes, baseCPUs = append(baseTimes, baseCost.wall), append(baseCPUs, baseCost.cpu)
		ratios = append(ratios, baseCost.wall/ferryTime)
	}
	row := sum.row(c, sh, rn.profile, len(rn.pools))
	if c.Baseline {
		row.compare(base, cost{stats.Median(baseTimes), stats.Median(baseCPUs)}, stats.Median(ratios))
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
