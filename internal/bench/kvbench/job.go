package kvbench

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/group/star"
)

// A Job is the ranks of a run, as rank 0 sees them. Rank 0 starts each prompt on all of them, as an engine's scheduler does.
type Job struct {
	star *star.Job
	own  *rank
}

// Lead is for rank 0 of a launcher's job.
func Lead(ctx context.Context, c star.Config) (*Job, error) {
	return newJob(func(handlers ...star.Handler) (*star.Job, error) { return star.Lead(ctx, c, handlers...) })
}

// Spawn makes a job of this process and a command, which must call [Follow].
func Spawn(ctx context.Context, command *exec.Cmd, timeout time.Duration) (*Job, error) {
	return newJob(func(handlers ...star.Handler) (*star.Job, error) {
		return star.Spawn(ctx, []*exec.Cmd{command}, timeout, handlers...)
	})
}

func newJob(lead func(...star.Handler) (*star.Job, error)) (j *Job, err error) {
	j = &Job{own: new(rank)}
	j.star, err = lead(j.own.handlers()...)
	if err != nil {
		return nil, err
	}
	if j.star.Absent != nil {
		j.Close()
		return nil, j.star.Absent
	}
	return j, nil
}

// Follow is all that the other ranks do. Rank 0 tells them the settings, and reports their failures.
func Follow(ctx context.Context, c star.Config) error {
	r := new(rank)
	defer r.close()
	return star.Follow(ctx, c, r.handlers()...)
}

// Close dismisses the ranks.
func (j *Job) Close() {
	j.star.Close()
	j.own.close()
}

// Plan fits the settings to the ranks' hosts.
func (j *Job) Plan(ctx context.Context, c Config) (*Plan, error) {
	sites := make([]site, len(j.star.Ranks))
	err := j.star.Each(ctx, slices.Collect(parallel.Range(len(sites))), func(ctx context.Context, r *star.Rank) (err error) {
		sites[r.Number], err = survey.Call(ctx, r, c.Memory)
		return err
	})
	if err != nil {
		return nil, err
	}
	p, err := planAt(c, sites, [2]int{prefill: 0, decode: 1})
	if err == nil {
		p.launched = true
	}
	return p, err
}

// A director is the mover of a job whose ranks are set up.
type director struct {
	*Job
	plan                *Plan
	ctx                 context.Context // for verifying
	initiators, targets []int
	decoders            []int
	orders              atomic.Int64

	mu      sync.Mutex
	tallies tallies
}

func newDirector(ctx context.Context, j *Job, p *Plan) (*director, error) {
	local, remote := p.roles()
	d := &director{Job: j, plan: p, ctx: ctx, initiators: p.ranksOf(local), targets: p.ranksOf(remote), decoders: p.ranksOf(decode)}
	d.takeTallies()
	tickets := make([]string, len(p.sites))
	err := j.star.Each(ctx, slices.Concat(d.initiators, d.targets), func(ctx context.Context, r *star.Rank) (err error) {
		tickets[r.Number], err = allocate.Call(ctx, r, p.setupOf(r.Number))
		return err
	})
	for _, side := range []role{local, remote} {
		if err != nil {
			return nil, err
		}
		err = j.star.Each(ctx, p.ranksOf(side), func(ctx context.Context, r *star.Rank) error {
			var theirs []string
			for _, pair := range p.pairsOf(r.Number) {
				theirs = append(theirs, tickets[pair.Ranks[side.other()]])
			}
			_, err := connect.Call(ctx, r, theirs)
			return err
		})
	}
	if err == nil && !p.perRequest() {
		err = open.Tell(ctx, j.star, d.initiators, star.None{})
	}
	return d, err
}

func (d *director) move(ctx context.Context, pages []span) (all moved, err error) {
	o := order{d.orders.Add(1), pages}
	var sharing time.Duration
	if d.plan.perRequest() {
		begun := time.Now()
		if err := share.Tell(ctx, d.star, d.targets, o); err != nil {
			return all, err
		}
		sharing = time.Since(begun)
		defer func() { err = cmp.Or(err, unshare.Tell(ctx, d.star, d.targets, order{ID: o.ID})) }()
	}
	err = d.star.Each(ctx, d.initiators, func(ctx context.Context, r *star.Rank) error {
		outcomes, err := d.moveOn(ctx, r, o)
		if err != nil {
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		for i, pair := range d.plan.pairsOf(r.Number) {
			d.add(&all, pair, outcomes[i])
		}
		return nil
	})
	all.preparing += sharing
	return all, err
}

// moveOn spares rank 0 a message to itself, so that with one pair the time is the copy's alone.
func (d *director) moveOn(ctx context.Context, r *star.Rank, o order) ([]outcome, error) {
	if r.Number == 0 {
		return d.own.move(ctx, o)
	}
	return move.Call(ctx, r, o)
}

func (d *director) add(all *moved, pair pairing, o outcome) {
	all.Bytes, all.preparing = all.Bytes+o.Bytes, max(all.preparing, o.Preparing)
	if all.fallback == nil && o.Fallback != "" {
		all.fallback = errors.New(o.Fallback)
	}
	o.Bytes, o.Busy = o.Bytes+d.tallies[pair.Ranks].Bytes, o.Busy+d.tallies[pair.Ranks].Busy
	d.tallies[pair.Ranks] = o
}

func (d *director) verify(pages []span) error { return verify.Tell(d.ctx, d.star, d.decoders, pages) }

// takeTallies is called with nothing in flight.
func (d *director) takeTallies() tallies {
	taken := d.tallies
	d.tallies = make(tallies)
	return taken
}
