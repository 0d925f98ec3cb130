package group

import (
	"context"
	"errors"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestClosingConcernsOnlyThoseWhoNeedThatRank(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, ctx, got := s.join(t, 3), Context(t), make([]int, 1)
		fromIt, fromAny := Must(ranks[0].StartRecv(ctx, 2, 0, Buffer{})), Must(ranks[0].StartRecv(ctx, AnySource, 0, Buffer{}))
		toIt, itsOwn := Must(ranks[0].StartSend(ctx, 2, 0, Slice(make([]byte, large)))), Must(ranks[2].StartSend(ctx, 0, 2, Slice(make([]byte, large))))
		Check(t, errors.Join(ranks[2].Send(ctx, 0, 1, Slice([]int{42})), ranks[2].Close()))

		WantError(t, ErrOf(itsOwn.Wait()), ferry.ErrClosed)
		wantAll(t, []error{ErrOf(fromIt.Wait()), ErrOf(toIt.Wait()), ranks[0].Send(ctx, 2, 0, Buffer{}), ErrOf(ranks[0].Probe(ctx, 2, 2))},
			ferry.ErrPeerLost, "rank 2 has closed the group")
		Check(t, errors.Join(ErrOf(ranks[0].Recv(ctx, 2, 1, Slice(got))), equal(got, []int{42})))
		Check(t, errors.Join(ranks[1].Send(ctx, 0, 0, Buffer{}), ErrOf(fromAny.Wait()), ranks[0].Err()))

		Check(t, errors.Join(fromAny.Start(ctx), ranks[1].Close()))
		WantError(t, ErrOf(fromAny.Wait()), ferry.ErrPeerLost, "every other rank has closed")
	})
}

func TestACollectiveThatNeedsAClosedRankFailsOnAllAndNamesIt(t *testing.T) {
	wantAll(t, outcomes(t, overShm.join(t, 6), func(ctx context.Context, g *Group) error {
		if g.Rank() == 5 {
			return g.Close()
		}
		return g.Barrier(ctx)
	})[:5], ferry.ErrPeerLost, "rank 5", "closed the group")
}

func TestARankMayCloseAsSoonAsItsOwnPartIsDone(t *testing.T) {
	onEveryTransport(t, func(t *testing.T, s setting) {
		for round := range 8 {
			size := []int{small, large}[round%2]
			run(t, s.join(t, 4), func(ctx context.Context, g *Group) error {
				b := Noise(byte(g.Rank()), size)
				return errors.Join(Broadcast(ctx, g, b, round/2), g.Close(), equal(b, Noise(byte(round/2), size)))
			})
		}
	})
}
