package tcp

import (
	"math"
	"os"
	"runtime"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/cgroup"
)

// This file limits a link's lanes. How many of them it gets depends on what they gain.

const (
	// Even a small host gains from minBulkLanes on a long link, where the kernel's window limits each connection.
	minBulkLanes, maxBulkLanes = 4, 32
	// laneMegabits is the least that a lane is taken to carry in a second. Some clouds hold each connection to it.
	laneMegabits = 5000
)

var quota = sync.OnceValue(func() float64 { return cgroup.Cores(os.DirFS("/")) })

// MaxLanes allows the first lane, and a bulk lane for each further core that the interfaces have the speed for. That leaves a
// core to small requests, even if the peer has more.
func (Transport) MaxLanes(megabits int) int {
	return 1 + bulkLanesFor(min(float64(runtime.GOMAXPROCS(0)), quota()), megabits)
}

// bulkLanesFor takes a speed of zero for one that is not known.
func bulkLanesFor(cores float64, megabits int) int {
	lanes := int(math.Ceil(cores)) - 1
	if megabits > 0 {
		lanes = min(lanes, megabits/laneMegabits)
	}
	return min(max(lanes, minBulkLanes), maxBulkLanes)
}
