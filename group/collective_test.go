package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/group/reduce"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// The algorithms have their own tests, at every size and arrangement. These run them on real lanes.

func numbered(rank, from, count int) []int32 {
	s := make([]int32, count)
	for i := range s {
		s[i] = int32((from+i)*7 + rank*1_000_003)
	}
	return s
}

// everyCollective checks each once, with the given count for each rank's part.
func everyCollective(ctx context.Context, g *Group, counts []int) error {
	me, size, root := g.Rank(), g.Size(), g.Size()/2
	var gathered []int32
	starts := []int{0}
	for rank, count := range counts {
		gathered, starts = append(gathered, numbered(rank, 0, count)...), append(starts, starts[rank]+count)
	}
	total, mine := starts[size], numbered(me, 0, counts[me])
	sum := make([]int32, total)
	for rank := range size {
		for i, v := range numbered(rank, 0, total) {
			sum[i] += v
		}
	}
	var swapped []int32
	for rank := range size {
		swapped = append(swapped, numbered(rank, starts[me], counts[me])...)
	}

	var failures error
	check := func(name string, want []int32, call func(dst, src []int32) error) {
		dst := make([]int32, len(want))
		if err := cmp.Or(call(dst, numbered(me, 0, total)), equal(dst, want)); err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", name, err))
		}
	}
	atRoot := func(want []int32) []int32 { return map[int][]int32{root: want}[me] }
	check("broadcast", numbered(root, 0, total), func(dst, src []int32) error { copy(dst, src); return Broadcast(ctx, g, dst, root) })
	check("reduce", atRoot(sum), func(dst, src []int32) error { return Reduce(ctx, g, dst, src, Sum, root) })
	check("allreduce", sum, func(dst, src []int32) error { return Allreduce(ctx, g, dst, src, Sum) })
	check("in place", sum, func(dst, src []int32) error { copy(dst, src); return Allreduce(ctx, g, dst, dst, Sum) })
	check("gather", atRoot(gathered), func(dst, _ []int32) error { return Gather(ctx, g, dst, mine, counts, root) })
	check("scatter", mine, func(dst, _ []int32) error { return Scatter(ctx, g, dst, atRoot(gathered), counts, root) })
	check("allgather", gathered, func(dst, _ []int32) error { return Allgather(ctx, g, dst, mine, counts) })
	check("reduce-scatter", sum[starts[me]:starts[me+1]], func(dst, src []int32) error { return ReduceScatter(ctx, g, dst, src, counts, Sum) })
	check("all-to-all", swapped, func(dst, src []int32) error {
		return AllToAll(ctx, g, dst, src, slices.Repeat(counts[me:me+1], size), counts)
	})
	return errors.Join(failures, g.Barrier(ctx))
}

func unevenCounts(size, typical int) (counts []int) {
	for rank := range size {
		counts = append(counts, typical*((rank+1)%3))
	}
	return counts
}

func TestEveryCollective(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		for _, size := range map[string][]int{"shm": {1, 2, 3, 5, 8}, "tcp": {2, 5}, "tls": {3}}[s.name] {
			ranks := s.join(t, size)
			for _, total := range []int{0, 16, 9000, lessIfRacing(1_000_000 / size)} {
				run(t, ranks, func(ctx context.Context, g *Group) error {
					return errors.Join(
						everyCollective(ctx, g, slices.Repeat([]int{total / size}, size)),
						everyCollective(ctx, g, unevenCounts(size, total/size)))
				})
			}
		}
	})
}

func TestEveryTypeHasItsOwnArithmetic(t *testing.T) {
	type celsius float32
	type id int16
	Check(t, equal([]reduce.Type{
		typeOf[int8](), typeOf[id](), typeOf[int32](), typeOf[int64](), typeOf[int](), typeOf[byte](), typeOf[uint16](), typeOf[uint32](),
		typeOf[uint64](), typeOf[uint](), typeOf[uintptr](), typeOf[celsius](), typeOf[float64](), typeOf[Float16](), typeOf[BFloat16](),
	}, []reduce.Type{
		reduce.Int8, reduce.Int16, reduce.Int32, reduce.Int64, reduce.Int64, reduce.Uint8, reduce.Uint16, reduce.Uint32,
		reduce.Uint64, reduce.Uint64, reduce.Uint64, reduce.Float32, reduce.Float64, reduce.Float16, reduce.BFloat16,
	}))
	run(t, overShm.join(t, 3), func(ctx context.Context, g *Group) (err error) {
		value := []float32{1.5, -2, 4}[g.Rank()]
		for _, op := range []Op{Sum, Product, Min, Max} {
			half, brain := []Float16{ToFloat16(value)}, []BFloat16{ToBFloat16(value)}
			want := map[Op]float32{Sum: 3.5, Product: -12, Min: -2, Max: 4}[op]
			err = errors.Join(err, Allreduce(ctx, g, half, half, op), Allreduce(ctx, g, brain, brain, op),
				equal([]float32{half[0].Float32(), brain[0].Float32()}, []float32{want, want}))
		}
		return err
	})
}

func TestSumsHaveTheSameBitsOnEveryRankRunAndTransport(t *testing.T) {
	const size = 5
	count := lessIfRacing(200_000)
	var first []float32
	for _, s := range []setting{overShm, overTCP} {
		ranks, sums := s.join(t, size), make([][]float32, size)
		for range 3 {
			run(t, ranks, func(ctx context.Context, g *Group) error {
				random, values := rand.New(rand.NewPCG(1, uint64(g.Rank()))), make([]float32, count)
				for i := range values {
					values[i] = float32(math.Ldexp(random.NormFloat64(), random.IntN(20)))
				}
				sums[g.Rank()] = values
				return Allreduce(ctx, g, values, values, Sum)
			})
			if first == nil {
				first = sums[0]
			}
			for _, sum := range sums {
				WantBytes(t, bytesOf(sum), bytesOf(first))
			}
		}
	}
}

func TestRanksThatDisagreeAllGetAnErrorAndCanGoOn(t *testing.T) {
	ranks := overShm.join(t, 3)
	usual := func(ctx context.Context, g *Group, b []float32) error { return Reduce(ctx, g, b, b, Sum, 0) }
	for phrase, odd := range map[string]func(context.Context, *Group, []float32) error{
		"barrier":     func(ctx context.Context, g *Group, _ []float32) error { return g.Barrier(ctx) },
		"split":       func(ctx context.Context, g *Group, _ []float32) error { return ErrOf(g.Split(ctx, 0, 0)) },
		"expose":      func(ctx context.Context, g *Group, _ []float32) error { return ErrOf(g.Expose(ctx, Buffer{})) },
		"max":         func(ctx context.Context, g *Group, b []float32) error { return Reduce(ctx, g, b, b, Max, 0) },
		"with root 1": func(ctx context.Context, g *Group, b []float32) error { return Reduce(ctx, g, b, b, Sum, 1) },
		"of 1 float32": func(ctx context.Context, g *Group, b []float32) error {
			return Reduce(ctx, g, b[:1], b[:1], Sum, 0)
		},
		"int32": func(ctx context.Context, g *Group, b []float32) error {
			return Reduce(ctx, g, make([]int32, len(b)), make([]int32, len(b)), Sum, 0)
		},
	} {
		for culprit, count := range []int{2, 100_000, 2} {
			wantAll(t, outcomes(t, ranks, func(ctx context.Context, g *Group) error {
				b, call := slices.Repeat([]float32{1}, count), usual
				if g.Rank() == culprit {
					call = odd
				}
				err := call(ctx, g, b)
				return cmp.Or(equal(b, slices.Repeat([]float32{1}, count)), err)
			}), ErrMismatch, phrase, "reduce (sum)")
		}
	}
	run(t, ranks, func(ctx context.Context, g *Group) error {
		return everyCollective(ctx, Must(g.Split(ctx, 0, 0)), []int{1, 2, 3})
	})
}

func TestOneRanksBadArgumentIsEveryRanksError(t *testing.T) {
	wantAll(t, outcomes(t, overShm.join(t, 3), func(ctx context.Context, g *Group) error {
		return Allreduce(ctx, g, make([]int8, 4+g.Rank()/2), make([]int8, 4), Sum)
	}), ferry.ErrRange, "allreduce: rank 2", "dst has 5 bytes, not 4")
}

func TestACollectiveThatIsGivenUpBreaksTheGroupForAll(t *testing.T) {
	ranks, ctx := overShm.join(t, 3), Context(t)
	WantError(t, ranks[1].Barrier(Cancelled()), context.Canceled)
	Check(t, ranks[1].Err()) // it had not begun

	brief, cancel := context.WithCancel(ctx)
	first, second := Begin(func() error { return ranks[0].Barrier(ctx) }), Begin(func() error { return ranks[1].Barrier(brief) })
	Eventually(t, "the barrier begins", ranks[1].busy.Load)
	WantError(t, ranks[1].Barrier(ctx), ferry.ErrActive, "another collective")
	WantPending(t, second, "a barrier without rank 2")
	cancel()
	WantError(t, Await(t, second, "the barrier"), context.Canceled)
	WantError(t, Await(t, first, "the barrier"), ferry.ErrRevoked, "rank 1 has broken off", "context canceled")
	WantError(t, ranks[2].Barrier(ctx), ferry.ErrRevoked, "rank 1 has broken off")
}

func TestCollectivesAndMessagesDoNotMix(t *testing.T) {
	run(t, overShm.join(t, 2), func(ctx context.Context, g *Group) error {
		got := make([]int, 1)
		receive := Must(g.StartRecv(ctx, AnySource, AnyTag, Slice(got)))
		return errors.Join(everyCollective(ctx, g, []int{5, 50_000}),
			g.Send(ctx, 1-g.Rank(), 0, Slice([]int{42})), ErrOf(receive.Wait()), equal(got, []int{42}))
	})
}
