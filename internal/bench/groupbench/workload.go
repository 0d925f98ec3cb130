package groupbench

import (
	"context"
	"fmt"

	"github.com/ferry-xfer/ferry/group"
)

// A call does an operation once, and allocates nothing.
type call func(context.Context) error

// A workload is one rank's side of an operation, whatever the type of element.
type workload interface {
	// prepare lays out the buffers for a row.
	prepare(count int) (call, error)
	// reset fills the source with the seed's pattern, and poisons the
	// destination.
	reset(seed int)
	// verify checks that the destination holds the result for the latest seed.
	verify() error
}

type buffers[T group.Number] struct {
	config  *Config
	group   *group.Group
	fromInt func(int) T
	pool    []T

	src, dst []T
	part     int
	pattern  pattern
}

func (b *buffers[T]) prepare(count int) (call, error) {
	c, g := b.config, b.group
	l := c.layout(g.Rank(), count)
	src, dst := b.pool[l.src.start:l.src.end()], b.pool[l.dst.start:l.dst.end()]
	b.src, b.dst, b.part = src, dst, l.part

	op, root := opsNamed[c.Op], c.Root
	switch c.Operation {
	case PingPong:
		return prepareRoundTrip(g, group.Slice(dst), group.Slice(src))
	case Broadcast:
		if g.Rank() == root {
			dst = src
		}
		return func(ctx context.Context) error { return group.Broadcast(ctx, g, dst, root) }, nil
	case Reduce:
		return func(ctx context.Context) error { return group.Reduce(ctx, g, dst, src, op, root) }, nil
	case Allreduce:
		return func(ctx context.Context) error { return group.Allreduce(ctx, g, dst, src, op) }, nil
	case Gather:
		return func(ctx context.Context) error { return group.Gather(ctx, g, dst, src, nil, root) }, nil
	case Scatter:
		return func(ctx context.Context) error { return group.Scatter(ctx, g, dst, src, nil, root) }, nil
	case Allgather:
		return func(ctx context.Context) error { return group.Allgather(ctx, g, dst, src, nil) }, nil
	case ReduceScatter:
		return func(ctx context.Context) error { return group.ReduceScatter(ctx, g, dst, src, nil, op) }, nil
	case AllToAll:
		return func(ctx context.Context) error { return group.AllToAll(ctx, g, dst, src, nil, nil) }, nil
	}
	return g.Barrier, nil
}

func (b *buffers[T]) reset(seed int) {
	c := b.config
	b.pattern = pattern{seed: seed, ranks: c.Ranks, op: opsNamed[c.Op], reduces: c.Operation.Reduces}
	fill(b.dst, func(int) T { return b.fromInt(poison) }) // first, since the source may lie in it
	fill(b.src, func(i int) T { return b.fromInt(b.pattern.input(b.group.Rank(), i)) })
}

func (b *buffers[T]) verify() error {
	for start := 0; start < len(b.dst); start += b.part {
		want := func(i int) T { return b.fromInt(b.expected(start/b.part, i)) }
		if i := firstWrong(b.dst[start:][:b.part], want); i >= 0 {
			return fmt.Errorf("wrong result: element %d of %d is %v, and should be %v",
				start+i, len(b.dst), readable(b.dst[start+i]), readable(want(i)))
		}
	}
	return nil
}

// expected returns an element of one part of the destination.
func (b *buffers[T]) expected(part, index int) int {
	o, rank := b.config.Operation, b.group.Rank()
	if o.splits {
		index += rank * b.part
	}
	switch {
	case o.Reduces:
		return b.pattern.reduction(index)
	case o.joins:
		return b.pattern.input(part, index)
	case o == PingPong:
		return b.pattern.input(1-rank, index)
	}
	return b.pattern.input(b.config.Root, index)
}
