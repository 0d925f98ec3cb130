package weightbench

import (
	"context"
	"fmt"
	"math"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/results"
	"github.com/ferry-xfer/ferry/internal/group/star"
)

// A Plan is a run whose model fits its hosts.
type Plan struct {
	Config
	tensors tensors
	notes   string // how the model was scaled
	hosts   int
	devices []int // by rank
}

// Plan scales the model to --max_bytes. Without that, its copies take at most a quarter of any host's or GPU's memory.
func (j *Job) Plan(ctx context.Context, c Config) (*Plan, error) {
	if len(j.star.Ranks) != c.Ranks() {
		return nil, fmt.Errorf("the launcher has started %d ranks, and --tp %d --receiver_tp %d --receivers %d needs %d",
			len(j.star.Ranks), c.TP, c.ReceiverTP, c.Receivers, c.Ranks())
	}
	sites, hosts := make([]site, c.Ranks()), make([]string, c.Ranks())
	err := j.star.Each(ctx, j.all(), func(ctx context.Context, r *star.Rank) (err error) {
		hosts[r.Number] = r.Host.ID
		sites[r.Number], err = survey.Call(ctx, r, c.Memory)
		return err
	})
	if err != nil {
		return nil, err
	}
	return planAt(c, sites, hosts)
}

func planAt(c Config, sites []site, hosts []string) (*Plan, error) {
	whole, err := c.Model.Weights()
	if err != nil {
		return nil, err
	}
	p := &Plan{Config: c}
	room, most := p.place(sites, hosts), c.MaxBytes
	if most == bench.Auto {
		most = room / 4
	}
	var layers int
	p.tensors, layers, err = scale(whole, most)
	if err != nil {
		return nil, err
	}
	size := p.tensors.bytes()
	if size > float64(room/2) {
		return nil, fmt.Errorf("the ranks' copies of %s would take more than half of the memory: give a --max_bytes of at most %d", results.BytesText(size), room/2)
	}
	if full, _, _ := scale(whole, math.MaxInt64); size < full.bytes() {
		p.notes = fmt.Sprintf("Scaled down from %s, to %d of %d layers", results.BytesText(full.bytes()), layers, len(whole.Layers))
	}
	return p, nil
}

// place gives a host's nth rank the nth of the GPUs that it sees, going round. It returns the size of model whose copies
// would fill the fullest host or GPU.
func (p *Plan) place(sites []site, hosts []string) (room int64) {
	type resource struct{ host, gpu string }
	onHost, copies, sizes := make(map[string]int), make(map[resource]float64), make(map[resource]int64)
	p.devices = make([]int, len(sites))
	for rank, s := range sites {
		used, size := resource{host: hosts[rank]}, s.Memory
		if len(s.GPUs) > 0 {
			gpu := s.GPUs[onHost[used.host]%len(s.GPUs)]
			p.devices[rank], used.gpu, size = gpu.Ordinal, gpu.BusID, gpu.Size
		}
		onHost[used.host]++
		held := 1 / float64(p.partOf(rank).ranks)
		if p.Spare && !p.publishes(rank) {
			held *= 2
		}
		copies[used], sizes[used] = copies[used]+held, size
	}
	p.hosts, room = len(onHost), math.MaxInt64
	for used, size := range sizes {
		room = min(room, int64(float64(size)/copies[used]))
	}
	return room
}

// Describe returns what comes before the results.
func (p *Plan) Describe() []string {
	lines := []string{fmt.Sprintf("%s: %d tensors of %s, %s", p.Model.Name, len(p.tensors.Weights), p.tensors.Type, results.BytesText(p.tensors.bytes()))}
	if p.notes != "" {
		lines = append(lines, p.notes)
	}
	return append(lines, fmt.Sprintf("From %s (%s) to %s of %s (%s), on %s",
		count(p.TP, "rank"), p.Sharding, count(p.Receivers, "receiver"), count(p.ReceiverTP, "rank"), p.ReceiverSharding, count(int64(p.hosts), "host")))
}

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
