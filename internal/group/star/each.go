package star

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/parallel"
)

// Each calls some ranks at once, in a job from which none is absent. A rank that is lost is the cause of whatever the
// others say.
func (j *Job) Each(ctx context.Context, ranks []int, call func(context.Context, *Rank) error) error {
	err := parallel.Each(ctx, len(ranks), slices.Values(ranks), func(ctx context.Context, number int) error {
		r := j.Ranks[number]
		if err := call(ctx, r); err != nil {
			return fmt.Errorf("rank %d on %s: %w", number, r.Host.Name, err)
		}
		return nil
	})
	if err != nil {
		for _, r := range j.Ranks {
			if lost := r.Err(); lost != nil {
				return fmt.Errorf("on %s, %w", r.Host.Name, lost)
			}
		}
	}
	return err
}

// Tell is [Job.Each] for one argument, and drops the results.
func (m Method[Argument, Result]) Tell(ctx context.Context, j *Job, ranks []int, argument Argument) error {
	return j.Each(ctx, ranks, func(ctx context.Context, r *Rank) error {
		_, err := m.Call(ctx, r, argument)
		return err
	})
}
