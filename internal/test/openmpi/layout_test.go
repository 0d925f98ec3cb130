package openmpi

// step lays out a rank's part in the case. In place, src and dst overlap as MPI_IN_PLACE has them.
func (c testCase) step(rank int) *step {
	length := c.size/elements[c.element].size + 1
	s := &step{
		call: c.call, element: c.element, op: c.op, root: c.number / 2 % c.ranks, inPlace: c.inPlace, even: !c.uneven,
		input: c.pool.start() + 8*(c.number+4099*rank),
	}
	s.srcCounts = c.counts(length, 0)
	s.dstCounts = s.srcCounts
	whole, part := span{0, sum(s.srcCounts)}, span{sum(s.srcCounts[:rank]), s.srcCounts[rank]}
	switch c.call {
	case "broadcast":
		s.dst = span{0, length}
	case "reduce", "allreduce":
		s.src, s.dst = span{0, length}, span{0, length}
	case "gather", "allgather":
		s.src, s.dst = part, whole
	case "scatter":
		s.src, s.dst = whole, part
	case "reducescatter":
		s.src, s.dst = whole, span{0, part.length}
	case "alltoall":
		s.srcCounts, s.dstCounts = c.pairCounts(length, rank)
		s.src, s.dst = span{0, sum(s.srcCounts)}, span{0, sum(s.dstCounts)}
	case "split":
		// An allgather in the new group shows who is in it, and in what order. Keys tie and go below zero.
		s.color, s.key = rank%(1+c.number%3), (c.number/2+5*rank)%4-2
		s.src, s.dst = part, whole
	case "exchange":
		c.exchange(s, rank, length)
		return s
	case "window":
		c.window(s, rank, part.length)
		return s
	}
	if rank != s.root {
		switch c.call {
		case "reduce", "gather":
			s.dst, s.inPlace = span{}, false
		case "scatter":
			s.src, s.inPlace = span{}, false
		}
	}
	if !s.inPlace {
		s.dst.at = s.src.end()
	}
	return s
}

// counts divides about length elements among the ranks. Some uneven parts are empty.
func (c testCase) counts(length, shift int) []int {
	counts := make([]int, c.ranks)
	for rank := range counts {
		counts[rank] = length/c.ranks + 1
		if c.uneven {
			weight := (c.number/2 + shift + rank) % 5
			counts[rank] = counts[rank]*weight/2 + weight
		}
	}
	return counts
}

// pairCounts returns how much a rank sends to each other one, and gets from it. In place, MPI needs those to
// be equal.
func (c testCase) pairCounts(length, rank int) (sent, received []int) {
	skew := 2
	if c.inPlace {
		skew = 1
	}
	for peer := range c.ranks {
		received = append(received, c.counts(length, skew*peer)[rank])
	}
	return c.counts(length, skew*rank), received
}

// exchange has every rank send six messages to every rank. Each wildcard can match only one of them, given
// that messages and receives both keep their order.
func (c testCase) exchange(s *step, rank, length int) {
	const ownTag, short = 100, 5
	s.src = span{0, length + 6*c.ranks}
	s.dst.at = s.src.end()
	var sends, receives []action
	receive := func(from, tag, room int) {
		receives = append(receives, action{"receive", from, tag, span{s.dst.end(), room}})
		s.dst.length += room
	}
	for peer := range c.ranks {
		// Short messages follow a long one, which they must not overtake.
		lengths := []int{length, 3, 1, 2, 0, 4}
		for i, tag := range []int{1, 2, 1, ownTag + rank, 3, 4} {
			sends = append(sends, action{"send", peer, tag, span{6*peer + i, lengths[i]}})
		}
		receive(wildcard, ownTag+peer, short)
	}
	for peer := range c.ranks {
		last := wildcard
		if peer < c.ranks-1 {
			last = peer
		}
		receive(peer, 2, short)
		receive(peer, wildcard, length)
		receive(peer, 1, short)
		receive(peer, wildcard, short)
		receive(last, wildcard, short)
	}
	// Messages find their receives waiting, or the other way round.
	first, second := sends, receives
	if c.number/2%2 == 0 {
		first, second = second, first
	}
	s.actions = append(append(first, action{verb: "barrier"}), second...)
}

// window exposes src, which has a slot for each rank to put into, one to accumulate into and one to get from.
// No accesses conflict between two fences, which MPI forbids.
func (c testCase) window(s *step, rank, length int) {
	slot := func(i int) span { return span{i * length, length} }
	accumulated, constant := slot(c.ranks), slot(c.ranks+1)
	outgoing, firstGot, secondGot := slot(c.ranks+2), slot(c.ranks+3), slot(c.ranks+4)
	s.src, s.dst = span{0, constant.end()}, span{0, secondGot.end()}
	for peer := range c.ranks {
		s.actions = append(s.actions,
			action{"put", peer, slot(rank).at, outgoing}, action{"accumulate", peer, accumulated.at, outgoing})
	}
	s.actions = append(s.actions,
		action{"get", (rank + 1) % c.ranks, constant.at, firstGot}, action{verb: "fence"},
		action{"get", s.root, accumulated.at, secondGot}, action{verb: "fence"})
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}
