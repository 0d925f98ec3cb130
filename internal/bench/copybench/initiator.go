package copybench

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
)

// An initiator is the role that starts requests. Each moves a batch for every one of its flows.
type initiator struct {
	*node
	backend Backend
	// prepare is the agent's Prepare. Tests wrap it to break a copy.
	prepare func(dst, src ferry.List) (prepared, error)
	moved   int64

	// These belong to the current round.
	parts    [][]flowPart // of each request
	requests []prepared   // nil until their first start, if each start has a new one
	prep     stats.Histogram
	load     *load
}

func newInitiator(n *node, backend Backend) *initiator {
	return &initiator{node: n, backend: backend, prepare: func(dst, src ferry.List) (prepared, error) { return n.agent.Prepare(dst, src) }}
}

func (in *initiator) handle(ctx context.Context, cmd command) (a reply, err error) {
	switch cmd.Kind {
	case connect:
		err = in.backend.open(ctx, in.node, cmd.Tickets)
		if err == nil {
			a.Fallback = in.fallback(in.backend.fallback())
		}
	case prepare:
		err = in.prepareRound(ctx, cmd.Plan)
	case getReady:
		err = in.getReady(ctx, cmd)
	case runLoad:
		err = in.load.run(ctx)
	case getTotals:
		a = in.totals()
	case verify:
		for _, p := range in.pools {
			pl := cmd.Plan.of(p.flow)
			err = cmp.Or(err, in.backend.verify(ctx, pl, pl.pattern(cmd.Pattern)))
		}
	}
	return a, err
}

func (in *initiator) prepareRound(ctx context.Context, p plan) error {
	for i := range in.requests {
		if err := in.release(i); err != nil {
			return err
		}
	}
	in.parts, in.requests, in.prep = make([][]flowPart, p.Distinct), make([]prepared, p.Distinct), stats.NewHistogram(stats.Coarse)
	for _, pool := range in.pools {
		p := p.of(pool.flow)
		remote, err := in.backend.lists(ctx, p)
		if err != nil {
			return err
		}
		for i := range in.parts {
			in.parts[i] = append(in.parts[i], flowPart{pool, p.choose(in.end, i), remote[i]})
		}
	}
	if in.config.Recreate {
		return nil
	}
	for i := range in.requests {
		_, took, err := in.remake(i)
		if err != nil {
			return err
		}
		in.prep.Record(took)
	}
	return nil
}

func (in *initiator) release(i int) error {
	old := in.requests[i]
	in.requests[i] = nil
	if old == nil {
		return nil
	}
	return old.Close()
}

// remake may be called for different requests at once.
func (in *initiator) remake(i int) (_ request, took time.Duration, err error) {
	if err := in.release(i); err != nil {
		return nil, 0, err
	}
	start := time.Now()
	in.requests[i], err = in.assemble(in.parts[i])
	return in.requests[i], time.Since(start), err
}

func (in *initiator) getReady(ctx context.Context, cmd command) error {
	c := in.config
	in.load = &load{count: cmd.Count, threads: int(c.Threads), depth: int(c.Depth), splitEvery: cmd.SplitEvery}
	for _, r := range in.requests[:cmd.Plan.Distinct] {
		in.load.requests = append(in.load.requests, r)
	}
	if c.Notify {
		in.load.options.Notify = []byte("complete")
	}
	if c.Recreate {
		in.load.remake = in.remake
	}
	in.load.allocate()
	if !cmd.WakeUp {
		return nil
	}
	runtime.GC() // so that none runs while timing
	// The processes park again before the next command comes. But several
	// initiators are timed from that command.
	if c.initiators() == 1 {
		in.load.wakeUp = in.wakeUp
		return nil
	}
	return in.wakeUp(ctx)
}

func (in *initiator) wakeUp(ctx context.Context) error {
	moved, err := in.backend.wakeUp(ctx, in.load.options)
	in.moved += moved
	return err
}

func (in *initiator) totals() reply {
	result := in.load.result()
	result.Prep.Add(in.prep)
	in.moved += result.Bytes
	var fallback error
	for _, r := range in.requests {
		if r != nil {
			fallback = cmp.Or(fallback, r.Fallback())
		}
	}
	result.Encrypted = slices.ContainsFunc(in.agent.Peers(), (*ferry.Peer).Encrypted)
	return reply{Totals: result, Moved: in.moved, Counted: in.backend.counts(), Fallback: in.fallback(in.backend.fallback(), fallback)}
}
