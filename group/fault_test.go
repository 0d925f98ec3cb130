package group

import (
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/ferry-xfer/ferry/internal/testkit"
)

func TestABufferThatFaultsFailsItsMessage(t *testing.T) {
	bad := Must(unix.Mmap(-1, 0, large, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { Check(t, unix.Munmap(bad)) }()
	onEveryTransport(t, func(t *testing.T, s setting) {
		for _, size := range []int{small, large} {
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
