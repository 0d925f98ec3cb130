package group

import (
	"math/rand/v2"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
)

func TestListsOfGPUMemoryAreSentAndReceived(t *testing.T) {
	cudatest.UseFake(t)
	onEveryTransport(t, func(t *testing.T, s setting) {
		ranks, agent, ctx := s.join(t, 2), newAgent(t), Context(t)
		onGPU := func(device int, content []byte) ferry.List {
			memory := Must(cuda.Alloc(device, int64(len(content))))
			Must(memory.WriteAt(content, 0))
			blocks := Must(agent.Attach(memory)).Blocks(4096)
			return blocks.Pick(rand.Perm(blocks.Len()))
		}
		for _, size := range []int{small, 1<<20 + 5} {
			src := Must(agent.Register(Noise(1, size))).All()
			for _, dst := range []ferry.List{onGPU(0, make([]byte, size)), onGPU(1, make([]byte, size)), Must(agent.Alloc(int64(size))).All()} {
				send := Must(ranks[0].StartSend(ctx, 1, 0, List(src)))
				Must(ranks[1].Recv(ctx, 0, 0, List(dst)))
				Must(send.Wait())
				WantBytes(t, contentOf(t, agent, dst), Noise(1, size))
				src = dst
			}
		}
	})
}
