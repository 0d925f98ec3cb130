package copybench

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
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
	return &initiator{node: n, backend: backend, prepare: n.prepareCopy}
}

func (n *node) prepareCopy(dst, src ferry.List) (prepared, error) {
	request, err := n.agent.Prepare(dst, src)
	if err != nil || n.ring == nil {
		return request, err
	}
	return n.ring.add(request, n.config.notification())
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
		if in.ring != nil {
			defer context.AfterFunc(ctx, in.ring.Stop)()
		}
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
	in.load.options.Notify = c.notification()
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

type prepared interface {
	request
	Fallback() error
	Close() error
}

// A flowPart is one flow's part of a request.
type flowPart struct {
	pool   pool
	local  choice
	remote ferry.List
}

// assemble makes one request of the flows' parts. A copy has at most one peer,
// so it is a multiRequest if they lead to several.
func (in *initiator) assemble(parts []flowPart) (_ prepared, err error) {
	b := new(multiRequest)
	defer func() {
		if err != nil {
			err = errors.Join(err, b.Close())
		}
	}()
	var lists [2]ferry.List
	for i, l := range parts {
		region, local := l.pool.Region, l.local
		if in.config.Reregister {
			region, local, err = l.pool.registerAgain(in.agent, local)
			if err != nil {
				return nil, err
			}
			b.regions = append(b.regions, region)
		}
		lists[in.end] = extend(lists[in.end], local.of(region))
		lists[in.end.other()] = extend(lists[in.end.other()], l.remote)
		if i+1 < len(parts) && in.config.targetOf(parts[i+1].pool.flow).rank == in.config.targetOf(l.pool.flow).rank {
			continue
		}
		part, err := in.prepare(lists[destination], lists[source])
		if err != nil {
			return nil, err
		}
		b.requests, lists = append(b.requests, part), [2]ferry.List{}
	}
	if len(b.requests) == 1 && b.regions == nil {
		return b.requests[0], nil
	}
	return b, nil
}

func extend(list, more ferry.List) ferry.List {
	if list.Len() == 0 {
		return more
	}
	return ferry.Concat(list, more)
}

// A multiRequest is requests that start as one, with the regions that were
// registered for them alone.
type multiRequest struct {
	requests []prepared
	regions  []*ferry.Region
	began    time.Time
	// lags are how long after it began each part was started.
	lags []time.Duration
}

func (b *multiRequest) Start(ctx context.Context, options ferry.CopyOptions) error {
	b.began, b.lags = time.Now(), b.lags[:0]
	for _, part := range b.requests {
		b.lags = append(b.lags, time.Since(b.began))
		if err := part.Start(ctx, options); err != nil {
			return err
		}
	}
	return nil
}

func (b *multiRequest) Wait() (err error) {
	for _, part := range b.requests {
		err = cmp.Or(err, part.Wait())
	}
	return err
}

func (b *multiRequest) Stats() (all ferry.Stats) {
	for i, lag := range b.lags {
		stats := b.requests[i].Stats()
		all = ferry.Stats{Path: joinPaths(all.Path, stats.Path), Bytes: all.Bytes + stats.Bytes, Duration: max(all.Duration, lag+stats.Duration)}
	}
	return all
}

func (b *multiRequest) Fallback() (reason error) {
	for _, part := range b.requests {
		reason = cmp.Or(reason, part.Fallback())
	}
	return reason
}

func (b *multiRequest) Close() (err error) {
	for _, part := range b.requests {
		err = errors.Join(err, part.Close())
	}
	for _, region := range b.regions {
		err = errors.Join(err, region.Close())
	}
	return err
}

// joinPaths names each path once, as in "shm+tcp".
func joinPaths(a, b string) string {
	if a == b || a == "" || b == "" {
		return cmp.Or(a, b)
	}
	paths := strings.Split(a+"+"+b, "+")
	slices.Sort(paths)
	return strings.Join(slices.Compact(paths), "+")
}
