package group

import (
	"context"
	"errors"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func split(t *testing.T, ranks []*Group, colors ...int) []*Group {
	parts := make([]*Group, len(ranks))
	run(t, ranks, func(ctx context.Context, g *Group) (err error) {
		parts[g.Rank()], err = g.Split(ctx, colors[g.Rank()], 0)
		return err
	})
	return parts
}

func TestSplitOrdersByKeyAndThenByRank(t *testing.T) {
	run(t, overShm.join(t, 7), func(ctx context.Context, g *Group) error {
		part := Must(g.Split(ctx, -(g.Rank() % 2), -(g.Rank() / 4)))
		want := [][]int{{4, 6, 0, 2}, {5, 1, 3}}[g.Rank()%2]
		got := make([]int, part.Size())
		err := errors.Join(Allgather(ctx, part, got, []int{g.Rank()}, nil), equal(got, want))

		inner := Must(part.Split(ctx, part.Rank()/2, 0))
		return errors.Join(err, part.Close(), everyCollective(ctx, inner, unevenCounts(inner.Size(), 9000)), g.Barrier(ctx))
	})
}

func TestGroupsOfTheSameRanksDoNotMix(t *testing.T) {
	ranks := overShm.join(t, 3)
	all := append(append(split(t, ranks, 0, 0, 0), split(t, ranks, 0, 0, 0)...), ranks...)
	ctx := Context(t)
	checkAll(t, atOnce(len(all), func(i int) error {
		g, got := all[i], make([]int, 1)
		return errors.Join(g.Send(ctx, (g.Rank()+1)%3, 0, Slice([]int{i / 3})), everyCollective(ctx, g, unevenCounts(3, 10_000*(1+i/3))),
			ErrOf(g.Recv(ctx, AnySource, AnyTag, Slice(got))), equal(got, []int{i / 3}))
	}))
}

func TestClosingAPartLeavesTheWholeAndClosingTheWholeClosesItsParts(t *testing.T) {
	ranks, ctx := overShm.join(t, 3), Context(t)
	first, second := split(t, ranks, 0, 1, 1), split(t, ranks, 0, 0, 0)
	waiting := Must(first[1].StartRecv(ctx, 1, 0, Buffer{}))
	Check(t, first[2].Close())
	WantError(t, ErrOf(waiting.Wait()), ferry.ErrPeerLost, "rank 1 (rank 2 of the whole group) has closed the group")
	run(t, ranks, func(ctx context.Context, g *Group) error { return g.Barrier(ctx) })

	waiting = Must(second[0].StartRecv(ctx, 1, 0, Buffer{}))
	Check(t, ranks[0].Close())
	WantError(t, ErrOf(waiting.Wait()), ferry.ErrClosed)
	WantError(t, second[0].Err(), ferry.ErrClosed)
}
