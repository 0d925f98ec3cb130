package groupbench

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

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

// An elementType leads from a value of --type to generic code.
type elementType struct {
	size        int64
	newWorkload func(c *Config, g *group.Group, poolCount int) workload
}

var typesNamed = map[string]elementType{
	"int": native[int](), "int8": native[int8](), "int16": native[int16](), "int32": native[int32](), "int64": native[int64](),
	"uint": native[uint](), "uint8": native[uint8](), "uint16": native[uint16](), "uint32": native[uint32](), "uint64": native[uint64](),
	"uintptr": native[uintptr](), "float32": native[float32](), "float64": native[float64](),
	"float16":  converted(func(n int) group.Float16 { return group.ToFloat16(float32(n)) }),
	"bfloat16": converted(func(n int) group.BFloat16 { return group.ToBFloat16(float32(n)) }),
}

// TypeNames returns the values of --type.
func TypeNames() []string { return slices.Sorted(maps.Keys(typesNamed)) }

func native[T group.Number]() elementType { return converted(func(n int) T { return T(n) }) }

func converted[T group.Number](fromInt func(int) T) elementType {
	return elementType{int64(reflect.TypeFor[T]().Size()), func(c *Config, g *group.Group, poolCount int) workload {
		return &buffers[T]{config: c, group: g, fromInt: fromInt, pool: make([]T, poolCount)}
	}}
}

// readable returns the number that an element stands for.
func readable(element any) any {
	if half, ok := element.(interface{ Float32() float32 }); ok {
		return half.Float32()
	}
	return element
}

// prepareRoundTrip returns a call in which rank 0 sends and then receives, and rank 1 does the opposite.
func prepareRoundTrip(g *group.Group, dst, src group.Buffer) (call, error) {
	const tag = 0
	other := 1 - g.Rank()
	send, err := g.PrepareSend(other, tag, src)
	if err != nil {
		return nil, err
	}
	receive, err := g.PrepareRecv(other, tag, dst)
	if err != nil {
		return nil, err
	}
	steps := [...]*group.Request{send, receive}
	if g.Rank() == 1 {
		steps = [...]*group.Request{receive, send}
	}
	return func(ctx context.Context) error {
		for _, request := range steps {
			if err := request.Start(ctx); err != nil {
				return err
			}
			if _, err := request.Wait(); err != nil {
				return err
			}
		}
		return nil
	}, nil
}
