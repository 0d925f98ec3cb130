package copybench

import (
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestEveryBlockOfAGPUsPoolIsFilledAndVerified(t *testing.T) {
	cudatest.Use(t)
	agent := Must(ferry.NewAgent("bench", ferry.Config{}))
	defer agent.Close()
	const block, pattern = 700_001, 5 // five blocks to a buffer
	config := &Config{poolSize: 14 * block}
	pl := plan{Shape: shape{block, 3}, Distinct: 2, PoolBlocks: 14, Seed: 1, Flows: 1}
	from := Must(newPool(agent, config, 0, flowEnd{segment: gpuMemory}))
	to := Must(newPool(agent, config, 0, flowEnd{segment: gpuMemory}))
	Check(t, from.fillBlocks(pattern, pl, source))
	moves := slices.Collect(pl.moves())
	for _, m := range moves {
		Check(t, agent.Copy(t.Context(), to.Blocks(block).Slice(m.to, m.to+1), from.Blocks(block).Slice(m.from, m.from+1), ferry.CopyOptions{}))
	}
	Check(t, to.verify(pattern, pl))

	for _, m := range moves {
		last, at := []byte{0}, int64((m.to+1)*block-1)
		flip := func() {
			Must(to.gpu.ReadAt(last, at))
			Must(to.gpu.WriteAt([]byte{^last[0]}, at))
		}
		flip()
		if err, want := to.verify(pattern, pl), pl.errMismatch(m); err == nil || err.Error() != want.Error() {
			t.Errorf("got %v, want %v", err, want)
		}
		flip()
	}
}
