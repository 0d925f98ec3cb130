// Package topology finds out which ranks share a host, and how many share a core.
package topology

import (
	"math/big"
	"math/bits"
)

// A Placement is where one process runs.
type Placement struct {
	Host  string
	Cores *big.Int // a bit for each core that the process may use
}

// Hosts numbers the placements' hosts from 0, in order of their first placements. It also returns each host's processes
// per core, rounded up.
func Hosts(placements []Placement) (hosts, perCore []int) {
	type host struct {
		processes int
		cores     big.Int
	}
	var totals []*host
	numbers := make(map[string]int)
	for _, placement := range placements {
		number, known := numbers[placement.Host]
		if !known {
			number, numbers[placement.Host] = len(totals), len(totals)
			totals = append(totals, new(host))
		}
		hosts = append(hosts, number)
		t := totals[number]
		t.processes++
		if placement.Cores != nil {
			t.cores.Or(&t.cores, placement.Cores)
		}
	}
	for _, t := range totals {
		cores := 0
		for _, word := range t.cores.Bits() {
			cores += bits.OnesCount(uint(word))
		}
		perCore = append(perCore, (t.processes-1)/max(cores, 1)+1)
	}
	return hosts, perCore
}
