package kvbench

import (
	"context"
	"fmt"
	"iter"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-xfer/ferry/internal/settings"
)

// A Plan is a Config that has been checked, and fitted to the machine.
type Plan struct {
	Config
	shape    shape
	capacity capacity
	notes    []string
	sites    []site // by rank
	pairs    []pairing
	launched bool // by a launcher
}

// NewPlan is for a job from [Spawn], in which this process initiates. It allocates nothing and starts nothing.
func NewPlan(c Config) (*Plan, error) {
	here, err := thisSite(c.Memory)
	if err != nil {
		return nil, err
	}
	if strings.EqualFold(c.Op, "READ") {
		return planAt(c, []site{here, here}, [2]int{prefill: 1, decode: 0})
	}
	return planAt(c, []site{here, here}, [2]int{prefill: 0, decode: 1})
}

// planAt takes the ranks of the one pair, for the case that there are only two.
func planAt(c Config, sites []site, pair [2]int) (*Plan, error) {
	if _, err := settings.Paths(c.Transport, os.Getenv); err != nil {
		return nil, err
	}
	memory, shareGPUs := place(sites)
	p, err := planFor(c, memory)
	if err != nil {
		return nil, err
	}
	switch all := int(c.PrefillTP + c.DecodeTP); len(sites) {
	case 2:
		p.pairs = p.shape.onePair(pair)
	case all:
		p.pairs = p.shape.allPairs(int(c.PrefillTP), int(c.DecodeTP))
	default:
		return nil, fmt.Errorf("the launcher has started %d ranks, and TP %d to TP %d needs %d, or 2 for one pair", len(sites), c.PrefillTP, c.DecodeTP, all)
	}
	p.sites, p.shape = sites, p.shape.movedBy(p.pairs)
	if shareGPUs {
		p.notes = append(p.notes, "There are too few GPUs, so some ranks share one.")
	}
	return p, nil
}

// ranksOf returns those of a role that are in a pair.
func (p *Plan) ranksOf(r role) (ranks []int) {
	for _, pair := range p.pairs {
		ranks = append(ranks, pair.Ranks[r])
	}
	return slices.Compact(ranks)
}

func (p *Plan) pairsOf(rank int) []pairing {
	return slices.DeleteFunc(slices.Clone(p.pairs), func(pair pairing) bool { return !slices.Contains(pair.Ranks[:], rank) })
}

func (p *Plan) roleOf(rank int) role {
	if slices.Contains(p.ranksOf(decode), rank) {
		return decode
	}
	return prefill
}

func (p *Plan) setupOf(rank int) setup {
	initiators, _ := p.roles()
	r := p.roleOf(rank)
	s := setup{
		Rank: rank, Role: r, Initiates: r == initiators, Pools: p.shape.pools(p.capacity, r, rank), Pairs: p.pairsOf(rank),
		Transport: p.Transport, Memory: p.Memory, PerRequest: p.perRequest(), OneHost: countHosts(p.sites) == 1,
	}
	if gpu := p.sites[rank].gpu; gpu != nil {
		s.Device = gpu.Ordinal
	}
	return s
}

func planFor(c Config, memory int64) (p *Plan, err error) {
	p = &Plan{Config: c}
	if err := p.validate(); err != nil {
		return nil, err
	}
	p.shape, err = p.newShape()
	if err != nil {
		return nil, err
	}
	var scaling string
	p.capacity, scaling, err = p.shape.chooseCapacity(p.PoolSize, p.longest(), p.typical(), memory)
	if err != nil {
		return nil, err
	}
	if scaling != "" {
		p.notes = append(p.notes, scaling)
	}
	if !p.capacity.holds(p.shape.pagesFor(p.longest())) {
		p.notes = append(p.notes, fmt.Sprintf("A prompt of over %s tokens does not fit in the pools, and is moved in parts, one after another.", humanize.Comma(p.capacity.tokens)))
	}
	return p, nil
}

func (p *Plan) longest() int64 {
	if p.Trace != nil {
		return p.Trace.longest
	}
	return slices.Max(p.Lengths)
}

// typical returns the tokens in a prompt by which to count how many the pools hold.
func (p *Plan) typical() int64 {
	if p.Trace != nil {
		return p.Trace.total / p.Trace.requests
	}
	return p.longest()
}

// Notes returns the sentences that a reader of the figures should know.
func (p *Plan) Notes() string { return strings.Join(p.notes, " ") }

// Requests returns how many a run times.
func (p *Plan) Requests() int64 {
	if p.Trace != nil {
		return p.Trace.requests
	}
	return p.Iterations * int64(len(p.Lengths))
}

// Run measures on the job that the plan is for. It calls progress, with the requests that have been timed, only
// while the clock is stopped.
func (p *Plan) Run(ctx context.Context, job *Job, progress func(done int64), emit func(Row) error) error {
	ranks, err := newDirector(ctx, job, p)
	if err != nil {
		return err
	}
	r := &replay{mover: ranks, shape: p.shape, capacity: p.capacity, depth: int(p.Depth), check: p.Check}
	// An untimed prompt first makes the transport's buffers.
	r.closed, r.progress = true, func(int64) {}
	if _, err := r.run(ctx, prompts(min(p.longest(), p.capacity.tokens, 8192), 1)); err != nil {
		return err
	}
	ranks.takeTallies()
	runtime.GC()
	if p.Trace != nil {
		r.closed, r.progress = false, progress
		result, err := r.run(ctx, p.Trace.arrivals(p.Speed))
		if err != nil {
			return err
		}
		return emit(p.traceRow(result, ranks.takeTallies()))
	}
	for i, tokens := range p.Lengths {
		r.progress = func(done int64) { progress(int64(i)*p.Iterations + done) }
		result, err := r.run(ctx, prompts(tokens, p.Iterations))
		if err != nil {
			return fmt.Errorf("a prompt of %d tokens: %w", tokens, err)
		}
		if err := emit(p.promptRow(tokens, result, ranks.takeTallies())); err != nil {
			return err
		}
	}
	return nil
}

func prompts(tokens, count int64) iter.Seq2[arrival, error] {
	return func(yield func(arrival, error) bool) {
		for range count {
			if !yield(arrival{Tokens: tokens}, nil) {
				return
			}
		}
	}
}
