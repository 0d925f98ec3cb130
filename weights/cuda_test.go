package weights_test

import (
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/cuda"
	"github.com/ferry-xfer/ferry/weights"
)

func TestGPUMemoryIsPublishedReshardedAndRelayed(t *testing.T) {
	cudatest.Use(t)
	onHost := func(cfg *ferry.Config) { cfg.Transports = nil }
	allocate := func(agent *ferry.Agent, size int64) (*cuda.Memory, *ferry.Region) {
		memory := Must(cuda.Alloc(0, size))
		return memory, Must(agent.Attach(memory))
	}
	agent := newAgent(t, "trainer", onHost)
	source, region := allocate(agent, modelSize)
	p := Closing(t, Must(weights.NewPublisher(agent, "policy", whole.in(region), weights.PublisherConfig{HashStores: true})))

	c := cut{1, 1, 2}
	var servers []*server
	var memories []*cuda.Memory
	for _, spare := range []string{"none", "host", "gpu"} {
		s := &server{t: t, agent: newAgent(t, spare, onHost), cut: c, bytes: make([]byte, c.size())}
		cfg := weights.SubscriberConfig{Discovery: at(agent), Spare: map[string]func(int64) (*ferry.Region, error){
			"host": s.agent.Alloc,
			"gpu":  func(size int64) (*ferry.Region, error) { return s.agent.Attach(Must(cuda.Alloc(0, size))) },
		}[spare]}
		memory, region := allocate(s.agent, c.size())
		servers, memories = append(servers, s.subscribe(region, cfg)), append(memories, memory)
	}
	for step, model := range [][]byte{content(1), flipped(content(1), modelSize-1)} {
		Must(source.WriteAt(model, 0))
		v := Must(p.Publish(Context(t), int64(step)))
		for i, s := range servers {
			Must(s.Update(Context(t)))
			Must(memories[i].ReadAt(s.bytes, 0))
			s.holds(int64(step), model)
		}
		want(t, "the publisher's bytes", Must(v.Wait(Context(t), 3)).PublisherBytes, []int64{c.size(), chunk}[step])
		Check(t, v.Close())
	}
}
