package kvbench

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench/team"
	"github.com/ferry-xfer/ferry/internal/settings"
)

// A setup is all that a process must know to be one of the ranks.
type setup struct {
	Role              role
	Pools             []pool
	Transport, Memory string
}

// A rank is an agent, and its cache.
type rank struct {
	*cache
	role  role
	agent *ferry.Agent
}

func newRank(s setup) (*rank, error) {
	config, err := settings.Paths(s.Transport, os.Getenv)
	if err != nil {
		return nil, err
	}
	r := &rank{role: s.Role}
	r.agent, err = ferry.NewAgent(r.role.String(), config)
	if err != nil {
		return nil, err
	}
	r.cache, err = newCache(s.Pools, func(p pool) ([]*ferry.Region, error) { return p.allocate(r.agent, s.Memory) })
	if err != nil {
		return nil, errors.Join(err, r.agent.Close())
	}
	return r, nil
}

// The ranks of the two processes in their team.
const initiator, target = 0, 1

var twoProcesses = team.Config{Size: 2}

// ServeTarget is the main function of the second process. It returns only the
// errors that it cannot send to its parent.
func ServeTarget(ctx context.Context, input io.Reader) error {
	given, err := team.ReadStartup[setup](input)
	if err != nil {
		return err
	}
	team, err := given.Join(ctx, twoProcesses)
	if err != nil {
		return err
	}
	r, err := newRank(given.Settings)
	if err == nil {
		defer r.agent.Close()
		err = r.serve(team, given.Settings)
	}
	_ = team.Leave(err) // the parent reports it
	return nil
}

// serve shares each region under its name, and then verifies the spans that it is sent, until the run ends.
func (r *rank) serve(team *team.Team, given setup) error {
	access := [...]ferry.Access{prefill: ferry.Read, decode: ferry.Write}[r.role]
	for _, p := range r.pools {
		for i, region := range r.regions[p.Number] {
			if _, err := r.agent.Share(region.All(), ferry.ShareOptions{Name: p.shareName(i), Access: access, Mappable: given.Memory == "mapped"}); err != nil {
				return err
			}
		}
	}
	if err := team.Send(initiator, r.agent.Ticket()); err != nil {
		return err
	}
	for {
		var pages []span
		if err := team.Receive(initiator, &pages); err != nil {
			return err
		}
		if err := r.verify(pages); err != nil {
			return err
		}
		if err := team.Send(initiator, pages); err != nil {
			return err
		}
	}
}

// A pair is this process's rank and the target's.
type pair struct {
	local  *rank
	team   *team.Team
	peer   *ferry.Peer
	caches [2]*cache // for each role
}

// withPair starts the target, which must call ServeTarget, and leaves nothing behind. The context of use ends if
// the target fails.
func withPair(ctx context.Context, plan *Plan, command *exec.Cmd, use func(context.Context, *pair) error) (err error) {
	setupFor := func(r role) setup { return setup{r, plan.shape.pools(plan.capacity, r), plan.Transport, plan.Memory} }
	local, remote := plan.roles()
	p := new(pair)
	var child team.Children
	defer child.Stop()
	p.team, err = child.Lead(ctx, twoProcesses, setupFor(remote), func() *exec.Cmd { return command })
	if err != nil {
		return err
	}
	p.local, err = newRank(setupFor(local))
	if err != nil {
		return p.team.Leave(err)
	}
	err = p.connect(p.team.Context(), setupFor(remote))
	if err == nil {
		err = use(p.team.Context(), p)
	}
	return errors.Join(p.team.Leave(err), p.local.agent.Close())
}

func (p *pair) connect(ctx context.Context, remote setup) (err error) {
	var ticket string
	if err := p.team.Receive(target, &ticket); err != nil {
		return err
	}
	p.peer, err = p.local.agent.Connect(ctx, ticket)
	if err != nil {
		return err
	}
	p.caches[p.local.role] = p.local.cache
	p.caches[remote.Role], err = newCache(remote.Pools, func(theirs pool) (regions []*ferry.Region, err error) {
		regions = make([]*ferry.Region, theirs.Group.Regions)
		for i := range regions {
			regions[i], err = p.peer.Open(ctx, theirs.shareName(i))
			if err != nil {
				return nil, err
			}
		}
		return regions, nil
	})
	return err
}

func (p *pair) move(ctx context.Context, pages []span) (moved, error) {
	begun := time.Now()
	request, err := p.local.agent.Prepare(p.caches[decode].pick(pages), p.caches[prefill].pick(pages))
	if err != nil {
		return moved{}, err
	}
	defer request.Close()
	preparing := time.Since(begun)
	err = request.Start(ctx, ferry.CopyOptions{})
	if err == nil {
		err = request.Wait()
	}
	return moved{request.Stats(), preparing, request.Fallback()}, err
}

func (p *pair) verify(pages []span) error {
	if p.local.role == decode {
		return p.local.verify(pages)
	}
	if err := p.team.Send(target, pages); err != nil {
		return err
	}
	return p.team.Receive(target, &pages)
}
