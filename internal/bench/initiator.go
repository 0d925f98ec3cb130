package bench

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
	far FarSide
	// prepare is the agent's Prepare. Tests wrap it to break a copy.
	prepare func(dst, src ferry.List) (prepared, error)
	moved   int64

	// These are the present round's.
	legs     [][]leg    // of each request
	requests []prepared // nil until their first run, if each run has a new one
	prep     stats.Histogram
	load     *load
}

func newInitiator(n *node, far FarSide) *initiator {
	return &initiator{node: n, far: far, prepare: func(dst, src ferry.List) (prepared, error) { return n.agent.Prepare(dst, src) }}
}

func (in *initiator) obey(ctx context.Context, o order) (a answer, err error) {
	switch o.Verb {
	case connect:
		err = in.far.open(ctx, in.node, o.Tickets)
		if err == nil {
			a.Fallback = in.fallback(in.far.fallback())
		}
	case prepare:
		err = in.prepareRound(ctx, o.Plan)
	case getReady:
		err = in.getReady(ctx, o)
	case runLoad:
		err = in.load.run(ctx)
	case account:
		a = in.account()
	case verify:
		for _, p := range in.pools {
			pl := o.Plan.of(p.flow)
			err = cmp.Or(err, in.far.verify(ctx, pl, o.Edition.of(pl)))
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
	in.legs, in.requests, in.prep = make([][]leg, p.Distinct), make([]prepared, p.Distinct), stats.NewHistogram(stats.Coarse)
	for _, pool := range in.pools {
		p := p.of(pool.flow)
		far, err := in.far.lists(ctx, p)
		if err != nil {
			return err
		}
		for i := range in.legs {
			in.legs[i] = append(in.legs[i], leg{pool, p.choose(in.end, i), far[i]})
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
	in.requests[i], err = in.assemble(in.legs[i])
	return in.requests[i], time.Since(start), err
}

func (in *initiator) getReady(ctx context.Context, o order) error {
	c := in.config
	in.load = &load{count: o.Count, threads: int(c.Threads), depth: int(c.Depth), splitEvery: o.SplitEvery}
	for _, r := range in.requests[:o.Plan.Distinct] {
		in.load.requests = append(in.load.requests, r)
	}
	if c.Notify {
		in.load.options.Notify = []byte("complete")
	}
	if c.Recreate {
		in.load.remake = in.remake
	}
	in.load.staff()
	if !o.LeadIn {
		return nil
	}
	runtime.GC() // so that none runs against the clock
	// The processes park again while the next order comes. But several initiators are timed from that order.
	if c.initiators() == 1 {
		in.load.leadIn = in.leadIn
		return nil
	}
	return in.leadIn(ctx)
}

func (in *initiator) leadIn(ctx context.Context) error {
	moved, err := in.far.leadIn(ctx, in.load.options)
	in.moved += moved
	return err
}

func (in *initiator) account() answer {
	result := in.load.result()
	result.Prep.Add(in.prep)
	in.moved += result.Bytes
	var staged error
	for _, r := range in.requests {
		if r != nil {
			staged = cmp.Or(staged, r.Fallback())
		}
	}
	result.Encrypted = slices.ContainsFunc(in.agent.Peers(), (*ferry.Peer).Encrypted)
	return answer{Tally: result, Moved: in.moved, Counted: in.far.counts(), Fallback: in.fallback(in.far.fallback(), staged)}
}
