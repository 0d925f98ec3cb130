package cluster

import (
	"maps"
	"slices"
)

// A scope is how much of a rail a fault covers.
type scope int

const (
	wholeRail scope = iota
	split           // between groups of hosts, each of which is sound within itself
	oneNIC
	onePair
	scattered // pairs that are too many to name, and have no NIC in common
)

const mostPairs = 3

// A fault explains some of a rail's bad tests.
type fault struct {
	scope  scope
	groups [][]int // of hosts: none, the sides of a split, the NIC's host, the pair's two, or all that the pairs have
	tests  []*Test
}

// blame explains the bad tests of a rail with few faults. It joins hosts by their good tests. A host that is left
// alone has a bad NIC, as has one that is bad with most of the others. Several larger groups are a split.
func blame(good, bad []*Test) (faults []fault) {
	if len(good) == 0 && len(bad) > 1 {
		return []fault{{scope: wholeRail, tests: bad}}
	}
	bad = slices.Clone(bad)
	explain := func(s scope, groups [][]int, covers func(*Test) bool) {
		faults = append(faults, fault{s, groups, filter(bad, covers)})
		bad = slices.DeleteFunc(bad, covers)
	}
	blameNICs := func(guilty func(bad, good int) bool) {
		goodOf := testsByHost(good)
		for {
			badOf := testsByHost(bad)
			suspects := filter(slices.Sorted(maps.Keys(badOf)), func(host int) bool { return guilty(badOf[host], goodOf[host]) })
			if len(suspects) == 0 {
				return
			}
			worst := slices.MaxFunc(suspects, func(a, b int) int { return badOf[a] - badOf[b] })
			explain(oneNIC, [][]int{{worst}}, func(t *Test) bool { return t.Hosts.has(worst) })
		}
	}

	blameNICs(func(bad, good int) bool { return good == 0 && bad > 1 })
	if groups := connected(good); len(groups) > 1 {
		groupOf := func(host int) int {
			return slices.IndexFunc(groups, func(g []int) bool { return slices.Contains(g, host) })
		}
		crosses := func(t *Test) bool { return groupOf(t.Hosts[0]) != groupOf(t.Hosts[1]) }
		if len(filter(bad, crosses)) >= 2*len(groups) { // with fewer, the run has only been cut short
			explain(split, groups, crosses)
		}
	}
	blameNICs(func(bad, good int) bool { return bad > 2 && bad >= good })
	if len(bad) > mostPairs {
		return append(faults, fault{scattered, [][]int{slices.Sorted(maps.Keys(testsByHost(bad)))}, bad})
	}
	for len(bad) > 0 {
		first := bad[0]
		explain(onePair, [][]int{{slices.Min(first.Hosts[:])}, {slices.Max(first.Hosts[:])}}, func(t *Test) bool { return t == first })
	}
	return faults
}

func testsByHost(tests []*Test) map[int]int {
	counts := make(map[int]int)
	for _, t := range tests {
		counts[t.Hosts[0]]++
		counts[t.Hosts[1]]++
	}
	return counts
}

// connected returns the groups of hosts that the tests join, in order.
func connected(tests []*Test) (groups [][]int) {
	neighbours, seen := make(map[int][]int), make(map[int]bool)
	for _, t := range tests {
		a, b := t.Hosts[0], t.Hosts[1]
		neighbours[a], neighbours[b] = append(neighbours[a], b), append(neighbours[b], a)
	}
	for _, first := range slices.Sorted(maps.Keys(neighbours)) {
		var group []int
		for queue := []int{first}; len(queue) > 0; queue = queue[1:] {
			if host := queue[0]; !seen[host] {
				group, queue, seen[host] = append(group, host), append(queue, neighbours[host]...), true
			}
		}
		if group != nil {
			groups = append(groups, slices.Sorted(slices.Values(group)))
		}
	}
	return groups
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
