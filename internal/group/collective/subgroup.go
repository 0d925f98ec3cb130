package collective

import "github.com/ferry-xfer/ferry/internal/group/reduce"

// A subgroup is every stride-th position, including this rank's. Its members
// reduce by sending each piece straight to its owner, which works for any
// number of them and moves the least data.
type subgroup struct {
	team                    *Team
	stride, members, member int
}

func (t *Team) subgroup(stride int) subgroup {
	return subgroup{t, stride, t.size / stride, t.position / stride}
}

func (c subgroup) rankOf(member int) int { return c.team.rankAt((member - c.member) * c.stride) }

// partners returns the members that this one sends to and receives from in a step.
func (c subgroup) partners(step int) (to, from int) {
	return (c.member + step) % c.members, (c.member - step + c.members) % c.members
}

// collect sends the others their pieces, and gathers this member's in the set's
// scratch space, one segment for each sender. The neighbour's is combined with
// our own as it arrives.
func (c subgroup) collect(rs *requestSet, s *signature, pieceOf func(member int) []byte) {
	own := pieceOf(c.member)
	if c.member^1 >= c.members {
		rs.access(func() { copy(segmentOf(rs.scratch, c.member, len(own)), own) })
	}
	for step := 1; step < c.members; step++ {
		to, from := c.partners(step)
		rs.reserve(2)
		rs.send(c.rankOf(to), pieceOf(to))
		if from == c.member^1 {
			rs.combine(c.rankOf(from), segmentOf(rs.scratch, from&^1, len(own)), own, s.typ, s.op)
		} else {
			rs.receive(c.rankOf(from), segmentOf(rs.scratch, from, len(own)))
		}
	}
}

// fold reduces what collect gathered, in the canonical order.
func (c subgroup) fold(rs *requestSet, s *signature, dst []byte) {
	slot := func(member int) []byte { return segmentOf(rs.scratch, member, len(dst)) }
	if c.members <= 2 {
		rs.access(func() { copy(dst, slot(0)) })
		return
	}
	distance := 1
	for ; 2*distance < c.members; distance *= 2 {
		for left := 0; left+distance < c.members; left += 2 * distance {
			if distance > 1 || left != c.member&^1 {
				reduce.Combine(s.typ, s.op, slot(left), slot(left), slot(left+distance))
			}
		}
	}
	rs.access(func() { reduce.Combine(s.typ, s.op, dst, slot(0), slot(distance)) })
}

// allgather sends this member's piece to the others, and receives theirs.
func (c subgroup) allgather(rs *requestSet, pieceOf func(member int) []byte) {
	for step := 1; step < c.members; step++ {
		to, from := c.partners(step)
		rs.exchange(c.rankOf(to), pieceOf(c.member), c.rankOf(from), pieceOf(from))
	}
}
