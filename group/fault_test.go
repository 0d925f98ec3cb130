package group

import (
	"context"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestABufferThatFaultsFailsItsMessage(t *testing.T) {
	bad := Must(unix.Mmap(-1, 0, large, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bad)) }()
	onEveryTransport(t, func(t *testing.T, s setting) {
		for _, size := range []int{small, wire.MaxEager, 2 * wire.MaxEager, large} {
			for badRank := range 2 {
				ranks, buffers := s.join(t, 2), [][]byte{make([]byte, size), make([]byte, size)}
				buffers[badRank] = bad[:size]
				failures := atOnce(2, func(rank int) error {
					if rank == 0 {
						return ranks[0].Send(Context(t), 1, 0, Slice(buffers[0]))
					}
					return ErrOf(ranks[1].Recv(Context(t), 0, 0, Slice(buffers[1])))
				})
				WantError(t, failures[badRank], nil, "has faulted")
				WantError(t, failures[1], nil)
			}
		}
	})
}

// The root combines the other rank's one chunk as it arrives, and on TCP that chunk is finished with zeros.
func TestASourceThatFaultsFailsAReduction(t *testing.T) {
	const size = 2 * wire.MaxEager
	bad := Must(unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bad)) }()
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, sources := s.join(t, 2), [][]byte{make([]byte, size), bad}
		for _, err := range atOnce(2, func(rank int) error {
			return Reduce(Context(t), ranks[rank], make([]byte, size), sources[rank], Sum, 0)
		}) {
			WantError(t, err, nil)
		}
	})
}

func TestADestinationThatFaultsFailsACollective(t *testing.T) {
	bad := Must(unix.Mmap(-1, 0, small, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bad)) }()
	destinations := [][]byte{make([]byte, small), bad}
	failures := outcomes(t, overShm.join(t, 2), func(ctx context.Context, g *Group) error {
		return Allreduce(ctx, g, destinations[g.Rank()], make([]byte, small), Sum)
	})
	WantError(t, failures[1], unix.EFAULT, "has faulted")
}

func TestASmallSourceThatFaultsLeavesTheGroupUsable(t *testing.T) {
	bad := Must(unix.Mmap(-1, 0, small, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bad)) }()
	ranks, sources := overShm.join(t, 2), [][]byte{make([]byte, small), bad}
	wantAll(t, outcomes(t, ranks, func(ctx context.Context, g *Group) error {
		return Allreduce(ctx, g, make([]byte, small), sources[g.Rank()], Sum)
	}), nil, "rank 1: memory has faulted")
	run(t, ranks, func(ctx context.Context, g *Group) error { return g.Barrier(ctx) })
}
