package kvbench

import (
	"context"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-xfer/ferry/internal/base/cgroup"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// A Plan is a Config that has been checked, and fitted to the machine.
type Plan struct {
	Config
	shape    shape
	capacity capacity
	notes    []string
}

// NewPlan allocates nothing and starts nothing.
func NewPlan(c Config) (*Plan, error) {
	memory, err := bench.PhysicalMemory()
	if err != nil {
		return nil, fmt.Errorf("finding the size of this machine's memory: %w", err)
	}
	if _, err := settings.Paths(c.Transport, os.Getenv); err != nil {
		return nil, err
	}
	return planFor(c, min(memory, cgroup.Memory(os.DirFS("/"))))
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

// Run measures against a target that calls ServeTarget. It calls progress, with the requests that have
// been timed, only while the clock is stopped.
func (p *Plan) Run(ctx context.Context, command *exec.Cmd, progress func(done int64), emit func(Row) error) error {
	return withPair(ctx, p, command, func(ctx context.Context, ranks *pair) error {
		r := &replay{mover: ranks, shape: p.shape, capacity: p.capacity, depth: int(p.Depth), check: p.Check}
		// An untimed prompt first makes the transport's buffers.
		r.closed, r.progress = true, func(int64) {}
		if _, err := r.run(ctx, prompts(min(p.longest(), p.capacity.tokens, 8192), 1)); err != nil {
			return err
		}
		runtime.GC()
		if p.Trace != nil {
			r.closed, r.progress = false, progress
			result, err := r.run(ctx, p.Trace.arrivals(p.Speed))
			if err != nil {
				return err
			}
			return emit(p.traceRow(result, ranks.peer))
		}
		for i, tokens := range p.Lengths {
			r.progress = func(done int64) { progress(int64(i)*p.Iterations + done) }
			result, err := r.run(ctx, prompts(tokens, p.Iterations))
			if err != nil {
				return fmt.Errorf("a prompt of %d tokens: %w", tokens, err)
			}
			if err := emit(p.promptRow(tokens, result, ranks.peer)); err != nil {
				return err
			}
		}
		return nil
	})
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
