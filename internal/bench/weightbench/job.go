package weightbench

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
	"github.com/ferry-xfer/ferry/internal/group/star"
)

// A Job is the ranks of a run, as rank 0 sees them. It is the trainer's first rank too.
type Job struct {
	star *star.Job
	own  *rank
}

// Lead is for rank 0 of a launcher's job.
func Lead(ctx context.Context, c star.Config) (*Job, error) {
	return newJob(func(handlers ...star.Handler) (*star.Job, error) { return star.Lead(ctx, c, handlers...) })
}

// Spawn makes a job of this process and some commands, which must call [Follow].
func Spawn(ctx context.Context, commands []*exec.Cmd, timeout time.Duration) (*Job, error) {
	return newJob(func(handlers ...star.Handler) (*star.Job, error) {
		return star.Spawn(ctx, commands, timeout, handlers...)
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

func (j *Job) all() []int { return slices.Collect(parallel.Range(len(j.star.Ranks))) }

// Run makes one untimed update, which connects the ranks, and then the timed ones. It verifies each with the clock stopped.
func (j *Job) Run(ctx context.Context, p *Plan, status func(string)) (Row, error) {
	status("Filling the model")
	if err := j.prepare(ctx, p); err != nil {
		return Row{}, err
	}
	trainer, receivers := j.all()[:p.TP], j.all()[p.TP:]
	var steps []step
	for number := int64(1); number <= 1+p.Iterations; number++ {
		status(fmt.Sprintf("Update %d of %d", number, 1+p.Iterations))
		if err := fill.Tell(ctx, j.star, trainer, number); err != nil {
			return Row{}, err
		}
		outcomes, began := make([]outcome, p.Ranks()), time.Now()
		err := j.star.Each(ctx, j.all(), func(ctx context.Context, r *star.Rank) (err error) {
			outcomes[r.Number], err = update.Call(ctx, r, number)
			return err
		})
		if err != nil {
			return Row{}, err
		}
		steps = append(steps, newStep(time.Since(began), outcomes))
		if err := verify.Tell(ctx, j.star, receivers, number); err != nil {
			return Row{}, err
		}
	}
	return p.newRow(steps[0], steps[1:]), nil
}

// prepare starts with rank 0, since the others find it by its ticket.
func (j *Job) prepare(ctx context.Context, p *Plan) error {
	setupOf := func(rank int, seeds ...string) setup {
		return setup{Config: p.Config, Rank: rank, Device: p.devices[rank], Tensors: p.tensors, Seeds: seeds, OneHost: p.hosts == 1}
	}
	ticket, err := j.own.prepare(ctx, setupOf(0))
	if err != nil {
		return err
	}
	return j.star.Each(ctx, j.all()[1:], func(ctx context.Context, r *star.Rank) error {
		_, err := prepare.Call(ctx, r, setupOf(r.Number, ticket))
		return err
	})
}
