package cluster

import "slices"

// rounds has every pair of hosts once, and no host twice in a round. It is the circle method of round-robin
// tournaments: the last host stays still, and with an odd number its partner rests.
func rounds(hosts int) (all [][]pair) {
	if hosts < 2 {
		return nil
	}
	last := hosts - 1 + hosts%2
	for round := range last {
		var pairs []pair
		if last < hosts {
			pairs = append(pairs, pair{round, last})
		}
		for step := 1; step <= last/2; step++ {
			pairs = append(pairs, pair{(round + step) % last, (round + last - step) % last})
		}
		all = append(all, pairs)
	}
	return all
}

// enoughFailures is how many show that a NIC is dead. Each further test would only cost a timeout.
const enoughFailures = 3

// hopeless returns the hosts that need no more tests on the rail: those that have only failed, with hosts that work.
// It is all of them if nothing has worked, after that many tests each.
func (r *Rail) hopeless() map[int]bool {
	works, failures, hopeless := make(map[int]bool), make(map[int]int), make(map[int]bool)
	for _, t := range r.Tests {
		if t.Error == "" {
			works[t.Hosts[0]], works[t.Hosts[1]] = true, true
		}
	}
	for _, t := range r.Tests {
		for i, host := range t.Hosts {
			if t.Error != "" && works[t.Hosts[1-i]] {
				failures[host]++
			}
		}
	}
	dead := len(works) == 0 && 2*len(r.Tests) >= enoughFailures*len(r.nics)
	for host := range r.nics {
		hopeless[host] = dead || !works[host] && failures[host] >= enoughFailures
	}
	return hopeless
}

// A trial is a test that is due.
type trial struct {
	rail  *Rail
	hosts pair
	again *Test // if it is repeated
}

// firstTrials returns, for each pair of a round, the rails on which to test it.
func firstTrials(rails []*Rail, pairs []pair) [][]trial {
	trials := make([][]trial, len(pairs))
	for _, r := range rails {
		hopeless := r.hopeless()
		for i, p := range pairs {
			if r.nics[p[0]] != nil && r.nics[p[1]] != nil && !hopeless[p[0]] && !hopeless[p[1]] {
				trials[i] = append(trials[i], trial{rail: r, hosts: p})
			}
		}
	}
	return trials
}

// secondTrials repeats what seemed slow, since a moment's other work on a host can do that.
func secondTrials(rails []*Rail, pairs []pair) [][]trial {
	trials := make([][]trial, len(pairs))
	for _, r := range rails {
		for _, t := range r.Tests {
			if i := slices.Index(pairs, t.Hosts); i >= 0 && (t.Problem == Slow || t.Problem == Latency) {
				trials[i] = append(trials[i], trial{r, t.Hosts, t})
			}
		}
	}
	return trials
}

// record keeps a repeated test's better figures, but any failure.
func (t trial) record(f Figures) {
	if t.again == nil {
		t.rail.Tests = append(t.rail.Tests, &Test{Hosts: t.hosts, Figures: f})
		return
	}
	if f.Error == "" {
		f.Write, f.Read, f.Latency = max(f.Write, t.again.Write), max(f.Read, t.again.Read), min(f.Latency, t.again.Latency)
	}
	t.again.Figures = f
}
