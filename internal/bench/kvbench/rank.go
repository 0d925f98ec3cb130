package kvbench

import (
	"context"
	"fmt"
	"sync"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/group/star"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// What rank 0 asks of the ranks, in this order. The last four are for each prompt.
const (
	survey   star.Method[string, site]         = "kv survey" // given --memory
	allocate star.Method[setup, string]        = "kv allocate"
	connect  star.Method[[]string, star.None]  = "kv connect" // given the ticket of each pair's other rank
	open     star.Method[star.None, star.None] = "kv open"
	share    star.Method[order, star.None]     = "kv share"
	move     star.Method[order, []outcome]     = "kv move"
	unshare  star.Method[order, star.None]     = "kv unshare"
	verify   star.Method[[]span, star.None]    = "kv verify"
)

// A setup is all that a process must know to be one of the ranks.
type setup struct {
	Rank      int
	Role      role
	Initiates bool
	Pools     []pool
	Pairs     []pairing // those that it is in

	Transport, Memory string
	Device            int
	PerRequest        bool // a share for each
	OneHost           bool
}

// A rank is an agent, its pools, and its partners. Rank 0 sets it up one call at a time.
type rank struct {
	setup
	tensors  [][]bench.Buffer // for each pool
	partners []*partner

	mu     sync.Mutex
	agent  *ferry.Agent
	shares map[int64][]*ferry.Share // of the orders in flight
}

func (r *rank) handlers() []star.Handler {
	return []star.Handler{
		survey.Handle(func(_ context.Context, memory string) (site, error) { return thisSite(memory) }),
		allocate.Handle(r.allocate), connect.Handle(r.connect), open.Handle(r.open),
		share.Handle(r.share), move.Handle(r.move), unshare.Handle(r.unshare), verify.Handle(r.verify),
	}
}

func (r *rank) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.agent != nil {
		_ = r.agent.Close() // the run has its outcome
	}
}

// allocate returns the rank's ticket.
func (r *rank) allocate(_ context.Context, s setup) (string, error) {
	agent, err := bench.NewRankAgent(s.Rank, s.Transport, s.OneHost)
	if err != nil {
		return "", err
	}
	r.mu.Lock()
	r.setup, r.agent, r.shares = s, agent, make(map[int64][]*ferry.Share)
	r.mu.Unlock()
	for _, p := range s.Pools {
		tensors, err := p.allocate(agent, s.Memory, s.Device)
		if err != nil {
			return "", err
		}
		r.tensors = append(r.tensors, tensors)
	}
	if s.PerRequest {
		err = r.eachTensor(func(_ pool, _ int, t bench.Buffer) error { return t.Expose() })
	}
	return agent.Ticket(), err
}

func (r *rank) eachTensor(do func(p pool, index int, t bench.Buffer) error) error {
	for _, p := range r.Pools {
		for i, t := range r.tensors[p.Number] {
			if err := do(p, i, t); err != nil {
				return err
			}
		}
	}
	return nil
}

// connect is for initiators and then for targets, which find the peer there already. So both know the path before sharing.
func (r *rank) connect(ctx context.Context, tickets []string) (_ star.None, err error) {
	shared := make(map[bool]bool) // by whether it is mappable
	for i, pair := range r.Pairs {
		p := &partner{pairing: pair, own: &cache{}}
		p.peer, err = r.agent.Connect(ctx, tickets[i])
		if err != nil {
			return star.None{}, fmt.Errorf("connecting to rank %d: %w", pair.Ranks[r.Role.other()], err)
		}
		p.mappable = r.Memory == "mapped" || r.Memory == bench.GPUMemory && p.peer.Path() == settings.Shm
		for _, own := range r.Pools {
			p.own.add(own, pair, regionsOf(r.tensors[own.Number]))
		}
		r.partners = append(r.partners, p)

		// A write between GPUs is direct only if its source is in a mappable share too.
		if (!r.Initiates && !r.PerRequest || r.Initiates && r.Role == prefill && p.mappable) && !shared[p.mappable] {
			shared[p.mappable] = true
			if err := r.sharePools(p.mappable); err != nil {
				return star.None{}, err
			}
		}
	}
	return star.None{}, nil
}

func (r *rank) shareOptions(name string, mappable bool) ferry.ShareOptions {
	access := [...]ferry.Access{prefill: ferry.Read, decode: ferry.Write}[r.Role]
	if mappable {
		access |= ferry.Read
	}
	return ferry.ShareOptions{Name: name, Access: access, Mappable: mappable}
}

func poolShare(p pool, region int, mappable bool) string {
	return fmt.Sprint(p.regionName(region), " ", mappable)
}

func (r *rank) sharePools(mappable bool) error {
	return r.eachTensor(func(p pool, i int, t bench.Buffer) error {
		_, err := r.agent.Share(t.All(), r.shareOptions(poolShare(p, i, mappable), mappable))
		return err
	})
}

// open is for an initiator whose partners have shared their pools.
func (r *rank) open(ctx context.Context, _ star.None) (_ star.None, err error) {
	for _, p := range r.partners {
		p.theirs = new(cache)
		for _, theirs := range r.Pools {
			theirs.Role = r.Role.other()
			regions := make([]*ferry.Region, theirs.Group.Regions)
			for i := range regions {
				regions[i], err = p.peer.Open(ctx, poolShare(theirs, i, p.mappable))
				if err != nil {
					return star.None{}, err
				}
			}
			p.theirs.add(theirs, p.pairing, regions)
		}
	}
	return star.None{}, nil
}

// verify is for decode, with nothing in flight.
func (r *rank) verify(_ context.Context, pages []span) (star.None, error) {
	for _, p := range r.Pools {
		if err := p.verify(r.tensors[p.Number], pages[p.Number], r.Pairs); err != nil {
			return star.None{}, err
		}
	}
	return star.None{}, nil
}
