package weights

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
)

// maxSources is how many are opened or read at once.
const maxSources = 64

// planned says which of some sources has each of the subscriber's bytes.
type planned struct {
	*shard.Plan
	index *shard.Index
	// catalog is set if they are a run's ranks.
	catalog
}

func (s *Subscriber) plan(manifests [][]byte) (*planned, error) {
	index, err := shard.NewIndex(manifests)
	if err != nil {
		return nil, err
	}
	plan, err := shard.NewPlan(s.landing.layout, index, rand.IntN(1<<20))
	return &planned{Plan: plan, index: index}, err
}

// learnRun checks the subscriber's shards against those of a run, and keeps the catalog for [Describe].
func (s *Subscriber) learnRun(ctx context.Context, from *ferry.Peer, run string) error {
	if s.ranks != nil && s.ranks.Run == run {
		return nil
	}
	var c catalog
	if err := readBlob(ctx, s.agent, from, catalogOf(s.name), &c); err != nil {
		return err
	} else if c.Run != run || len(c.Ranks) != len(c.Manifests) {
		return errs.New(errs.ErrRevoked, "peer %q has the catalog of another trainer", from.Name())
	}
	ranks, err := s.plan(c.Manifests)
	if err == nil {
		err = ranks.index.CheckTies(s.landing.layout)
	}
	if err != nil {
		return errs.Permanent(err)
	}
	ranks.catalog, s.ranks = c, ranks
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return s.catalog.set(s.agent, catalogOf(s.name), c)
}

// A supply is the open sources of one attempt.
type supply struct {
	sources []*source // nil for those that are not needed
	// reads says what fills some of the subscriber's bytes.
	reads func(off, n int64) []shard.Read
	// upstream is set if the only source is a subscriber with the same layout, which may still be filling.
	upstream  *upstream
	fromRanks bool
	// giveUp ends the attempt.
	giveUp func(error)
}

func (s *supply) closeSources() {
	for _, source := range s.sources {
		if source != nil {
			source.close()
		}
	}
}

// open fills in a supply, which the caller closes even after a failure. It lasts as long as ctx.
func (f *fetch) open(ctx context.Context, r route, s *supply) error {
	if len(r.holders) > 0 {
		// One that has begun to fetch from a later trainer no longer has the catalog, but can serve all the same.
		if err := f.learnRun(ctx, r.holders[0].peer, r.version.Run); errs.IsPermanent(err) {
			return err
		}
		return f.openHolders(ctx, r, s)
	}
	f.mu.Lock()
	tracker := f.tracker
	f.mu.Unlock()
	if tracker == nil {
		return errs.New(errs.ErrRevoked, "the publisher is gone")
	} else if err := f.learnRun(ctx, tracker.peer, r.version.Run); errs.IsPermanent(err) {
		return err
	} else if err != nil {
		return because(errs.New(errs.ErrRevoked, "the publisher's catalog cannot be read"), err)
	}
	if r.relay.ID == "" {
		return f.openRanks(ctx, tracker.peer, r.version, s)
	}
	connecting, cancel := context.WithTimeout(ctx, f.patience())
	defer cancel()
	peer, err := f.connect(connecting, r.relay.Ticket)
	if err != nil {
		return because(errs.New(errs.ErrPeerLost, "a relay cannot be reached"), err)
	}
	return f.openRelay(ctx, f.watch(ctx, s.giveUp, peer, r.relay, r.version), s)
}

func (f *fetch) openRanks(ctx context.Context, rank0 *ferry.Peer, v stamp, s *supply) error {
	ranks := f.ranks
	s.sources, s.reads, s.fromRanks = make([]*source, len(ranks.Ranks)), ranks.Reads, true
	return parallel.Each(ctx, maxSources, slices.Values(ranks.Sources()), func(ctx context.Context, i int) (err error) {
		peer := rank0
		if i > 0 {
			peer, err = f.connect(ctx, ranks.Ranks[i].Ticket)
			if err != nil {
				return fmt.Errorf("the publisher's rank %d cannot be reached: %w", i, err)
			}
		}
		s.sources[i], err = f.borrow(ctx, peer, loanName(ranks.Ranks[i].ID, v.Step), ranks.index.Size(i), false)
		return err
	})
}

func (f *fetch) openRelay(ctx context.Context, u *upstream, s *supply) error {
	s.sources, s.upstream = make([]*source, 1), u
	s.reads = func(off, n int64) []shard.Read {
		return []shard.Read{{Src: []shard.Range{{Offset: off, Size: n, Count: 1}}, Dst: f.landing.layout.Memory(off, n)}}
	}
	share, _, err := f.awaitLanded(ctx, u, 0)
	if err == nil {
		s.sources[0], err = f.borrow(ctx, u.peer, share, f.landing.size(), true)
	}
	return err
}

func (f *fetch) openHolders(ctx context.Context, r route, s *supply) error {
	if first := r.holders[0]; first.Layout == f.self.Layout {
		return f.openRelay(ctx, f.watch(ctx, s.giveUp, first.peer, link{contact: first.contact}, r.version), s)
	}
	plan, err := f.plan(manifestsOf(r.holders))
	if err != nil {
		return err
	}
	s.sources, s.reads = make([]*source, len(r.holders)), plan.Reads
	return parallel.Each(ctx, maxSources, slices.Values(plan.Sources()), func(opening context.Context, i int) error {
		holder, size := r.holders[i], plan.index.Size(i)
		share, _, err := f.awaitLanded(opening, f.watch(ctx, s.giveUp, holder.peer, link{contact: holder.contact}, r.version), size)
		if err == nil {
			s.sources[i], err = f.borrow(opening, holder.peer, share, size, false)
		}
		return err
	})
}

// changed returns the step at which each of a memory's chunks last changed, or a later one.
func (s *supply) changed(m memory) []int64 {
	steps := make([]int64, m.chunks())
	var all []int64
	for _, source := range s.sources {
		if source != nil {
			for _, c := range source.history {
				all = append(all, c.Step)
			}
		}
	}
	all = slices.Compact(all)
	if len(all) == 1 { // as when everything has changed
		return slices.Repeat(all, m.chunks())
	}
	const group = 64
	for i := 0; i < m.chunks(); i += group {
		s.findChanged(m, steps, i, min(i+group, m.chunks()))
	}
	return steps
}

// findChanged halves chunks i to j-1 until all the bytes of a part have one step.
func (s *supply) findChanged(m memory, steps []int64, i, j int) {
	earliest, latest := int64(math.MaxInt64), int64(0)
	for _, read := range s.reads(m.extent(i, j)) {
		for _, r := range read.Src {
			first, last := s.sources[read.Source].history.between(r.Offset, r.Offset+int64(r.Count-1)*r.Stride+r.Size)
			earliest, latest = min(earliest, first), max(latest, last)
		}
	}
	if earliest < latest && j-i > 1 {
		s.findChanged(m, steps, i, (i+j)/2)
		s.findChanged(m, steps, (i+j)/2, j)
		return
	}
	for ; i < j; i++ {
		steps[i] = latest
	}
}
