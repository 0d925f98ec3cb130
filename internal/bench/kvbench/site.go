package kvbench

import (
	"math"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/group/star"
	"github.com/ferry-xfer/ferry/store/cuda"
)

// A site is where a rank runs.
type site struct {
	Host   star.Host
	Memory int64
	GPUs   []cuda.Device // that it can see, if the pools are to be on one

	gpu *cuda.Device // once it has been placed
}

func thisSite(memory string) (s site, err error) {
	s.Host, err = star.ThisHost()
	if err != nil {
		return s, err
	}
	s.Memory, s.GPUs, err = bench.Capacity(memory)
	return s, err
}

// place gives a host's nth rank the nth of the GPUs that it sees, going round. That is right too where a launcher shows
// each rank one GPU. It returns the memory that any two ranks can count on, and whether some share a GPU.
func place(sites []site) (memory int64, shareGPUs bool) {
	type resource struct{ host, gpu string }
	onHost, users, sizes := make(map[string]int), make(map[resource]int64), make(map[resource]int64)
	for i := range sites {
		s := &sites[i]
		used, size := resource{host: s.Host.ID}, s.Memory
		if len(s.GPUs) > 0 {
			s.gpu = &s.GPUs[onHost[s.Host.ID]%len(s.GPUs)]
			used.gpu, size = s.gpu.BusID, s.gpu.Size
			shareGPUs = shareGPUs || users[used] > 0
		}
		onHost[s.Host.ID]++
		users[used], sizes[used] = users[used]+1, size
	}
	memory = math.MaxInt64
	for used, size := range sizes {
		memory = min(memory, 2*size/users[used])
	}
	return memory, shareGPUs
}

func countHosts(sites []site) int {
	hosts := make(map[string]bool)
	for _, s := range sites {
		hosts[s.Host.ID] = true
	}
	return len(hosts)
}
