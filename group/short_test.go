package group

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
)

// Ranks that answer each other at once take the fast path for short messages. Every other kind of call makes them leave it.
func TestShortMessagesMixWithOtherCalls(t *testing.T) {
	content := Noise(1, 64<<10)
	run(t, overShm.join(t, 2), func(ctx context.Context, g *Group) error {
		random, other, into := rand.New(rand.NewPCG(1, 2)), 1-g.Rank(), make([]byte, len(content))
		receive := Must(g.PrepareRecv(other, AnyTag, Slice(into)))
		for step := range lessIfRacing(8000) {
			size, way := random.IntN(transport.MaxShort+2), random.IntN(200)
			if way == 0 {
				size = random.IntN(len(content) / 2)
			}
			message := content[step:][:size]
			var status Status
			var err error
			switch {
			case way < 10 && way > 0:
				sums := []int{step + g.Rank(), way, way}[:1+way%3]
				if err := cmp.Or(Allreduce(ctx, g, sums, sums, Sum), equal(sums[:1], []int{2*step + 1})); err != nil {
					return err
				}
				continue
			case way < 30: // both send at once
				err = errors.Join(receive.Start(ctx), g.Send(ctx, other, step, Slice(message)))
				status, _ = receive.Wait()
			case step%2 == g.Rank():
				if err := g.Send(ctx, other, step, Slice(message)); err != nil {
					return err
				}
				continue
			case way < 100:
				status, err = g.Recv(ctx, other, step, Slice(into))
			default:
				err = receive.Start(ctx)
				status, _ = receive.Wait()
			}
			if err := cmp.Or(err, equal([]Status{status}, []Status{{other, step, int64(size)}}), equal(into[:size], message)); err != nil {
				return err
			}
		}
		return nil
	})
}
