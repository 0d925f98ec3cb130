// Package topology finds out which ranks share a host, and how many share a core.
package topology

import (
	"math/big"
	"math/bits"
)

// A Seat is where one process runs.
type Seat struct {
	Host  string
	Cores *big.Int // a bit for each core that the process may use
}

// Hosts numbers the seats' hosts from 0, in order of their first seats. It also returns each host's seats
// for a core, rounded up.
func Hosts(seats []Seat) (hosts, perCore []int) {
	type tally struct {
		seats int
		cores big.Int
	}
	var tallies []*tally
	numbers := make(map[string]int)
	for _, seat := range seats {
		number, known := numbers[seat.Host]
		if !known {
			number, numbers[seat.Host] = len(tallies), len(tallies)
			tallies = append(tallies, new(tally))
		}
		hosts = append(hosts, number)
		t := tallies[number]
		t.seats++
		if seat.Cores != nil {
			t.cores.Or(&t.cores, seat.Cores)
		}
	}
	for _, t := range tallies {
		cores := 0
		for _, word := range t.cores.Bits() {
			cores += bits.OnesCount(uint(word))
		}
		perCore = append(perCore, (t.seats-1)/max(cores, 1)+1)
	}
	return hosts, perCore
}
