package kvbench

// A pairing is a prefill rank and a decode rank that hold some of the same heads.
type pairing struct {
	Ranks [2]int // for each role, as the job numbers them
	// Slots has, for each group, the piece of a row that is moved. It is nil if decode gets those heads from another rank.
	Slots []*slots
}

// slots has an index into a row's pieces for each role.
type slots [2]int

// onePair is the last of a job's pairs, for a run that has only two ranks.
func (s shape) onePair(ranks [2]int) []pairing {
	p := pairing{Ranks: ranks}
	for _, g := range s.groups {
		p.Slots = append(p.Slots, &slots{g.Widths[prefill] - 1, g.Widths[decode] - 1})
	}
	return []pairing{p}
}

// allPairs numbers prefill's ranks first. Each rank of the smaller side has several consecutive partners, among which its
// heads are divided in order. Where several prefill ranks hold a head, decode takes it from the first.
func (s shape) allPairs(prefillTP, decodeTP int) (pairs []pairing) {
	count := max(prefillTP, decodeTP)
	partners := count / min(prefillTP, decodeTP)
	for i := range count {
		p, nth, needed := pairing{Ranks: [2]int{i * prefillTP / count, prefillTP + i*decodeTP/count}}, i%partners, false
		for _, g := range s.groups {
			if prefillTP > decodeTP && nth%(partners/g.Widths[decode]) != 0 {
				p.Slots = append(p.Slots, nil)
				continue
			}
			p.Slots, needed = append(p.Slots, &slots{nth * g.Widths[prefill] / partners, nth * g.Widths[decode] / partners}), true
		}
		if needed {
			pairs = append(pairs, p)
		}
	}
	return pairs
}

// movedBy returns the shape, with loads that are those of all the pairs together.
func (s shape) movedBy(pairs []pairing) shape {
	s.pairs = make([]int, len(s.groups))
	for _, p := range pairs {
		for i, moved := range p.Slots {
			if moved != nil {
				s.pairs[i]++
			}
		}
	}
	return s
}
