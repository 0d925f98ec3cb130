package group

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// joinByProxies puts one in front of each rank.
func (s setting) joinByProxies(t *testing.T, size int) (ranks []*Group, proxies []*fault.Proxy) {
	configs := s.configs(t, size)
	for rank := range configs {
		agent := &configs[rank].Agent
		agent.Listen = FreeAddress(t).String()
		proxies = append(proxies, Must(fault.NewProxy(agent.Listen)))
		t.Cleanup(proxies[rank].Close)
		agent.Advertise = []string{proxies[rank].Addr()}
	}
	return joinAll(t, configs), proxies
}

// keepResetting resets a proxy's connections whenever some more bytes have passed, and counts that.
func keepResetting(forward *fault.Proxy, least, most int, resets *atomic.Int32) {
	forward.After(least+rand.N(most-least), func() {
		forward.Reset(fault.Any)
		resets.Add(1)
		keepResetting(forward, least, most, resets)
	})
}

func TestAnIdleGroupSurvivesResets(t *testing.T) {
	ranks, proxies := overTCP.joinByProxies(t, 3)
	for range 3 {
		for _, forward := range proxies {
			forward.Reset(fault.Any)
		}
		run(t, ranks, func(ctx context.Context, g *Group) error { return g.Barrier(ctx) })
	}
}

func TestMessagesArriveOnceAndInOrderThroughResets(t *testing.T) {
	for _, s := range []setting{overTCP, overTLS} {
		t.Run(s.name, func(t *testing.T) {
			ranks, proxies := s.joinByProxies(t, 2)
			var resets atomic.Int32
			for _, forward := range proxies {
				keepResetting(forward, 20<<10, 900<<10, &resets)
			}
			sizes := slices.Concat(slices.Repeat([]int{0, 1, small, 5000, 32 << 10, 40 << 10}, 60), []int{large, 1, large})
			run(t, ranks, func(ctx context.Context, g *Group) error {
				other := 1 - g.Rank()
				var sends []*Request
				for i, size := range sizes {
					sends = append(sends, Must(g.StartSend(ctx, other, i, Slice(Noise(byte(i), size)))))
				}
				got := make([]byte, large)
				for i, size := range sizes {
					status, err := g.Recv(ctx, other, AnyTag, Slice(got))
					err = errors.Join(err, equal([]int{status.Tag}, []int{i}), equal(got[:status.Size], Noise(byte(i), size)))
					if err != nil {
						return err
					}
				}
				for _, send := range sends {
					if _, err := send.Wait(); err != nil {
						return err
					}
				}
				return nil
			})
			if resets.Load() < 10 {
				t.Fatalf("there were only %d resets", resets.Load())
			}
		})
	}
}

// A chunk that was added twice would show in the sum.
func TestReductionsAndStoredMessagesSurviveResets(t *testing.T) {
	ranks, proxies := overTCP.joinByProxies(t, 3)
	var resets atomic.Int32
	for _, forward := range proxies {
		keepResetting(forward, 1200<<10, 2<<20, &resets)
	}
	run(t, ranks, func(ctx context.Context, g *Group) error {
		const count = 1 << 19
		sum := make([]int64, count)
		err := Allreduce(ctx, g, sum, slices.Repeat([]int64{1 << g.Rank()}, count), Sum)
		return errors.Join(err, equal(sum, slices.Repeat([]int64{7}, count)))
	})
	agent, got := newAgent(t), make([]byte, 3*large)
	stored := []Buffer{List(inFile(t, agent, Noise(1, len(got))).All()), List(inFile(t, agent, got).All())}
	run(t, ranks, func(ctx context.Context, g *Group) error {
		switch g.Rank() {
		case 0:
			return g.Send(ctx, 1, 0, stored[0])
		case 1:
			return errors.Join(ErrOf(g.Recv(ctx, 0, 0, stored[1])), g.Send(ctx, 2, 0, stored[1]))
		}
		return ErrOf(g.Recv(ctx, 1, 0, Slice(got)))
	})
	WantBytes(t, got, Noise(1, len(got)))
	if resets.Load() < 10 {
		t.Fatalf("there were only %d resets", resets.Load())
	}
}

func TestAMessageIsNotTriedForEverOnLinksThatKeepBreaking(t *testing.T) {
	ranks, proxies := overTCP.joinByProxies(t, 2)
	var resets atomic.Int32
	for _, forward := range proxies {
		keepResetting(forward, 12<<10, 13<<10, &resets)
	}
	WantError(t, ranks[0].Send(Context(t), 1, 0, Slice(make([]byte, 32<<10))), ferry.ErrPeerLost)
}
