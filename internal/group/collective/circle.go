package collective

import "github.com/ferry-xfer/ferry/internal/group/reduce"

// A circle is every stride-th position, this rank's among them. Its members reduce by sending each piece
// straight to its owner, which works for any number of them and moves the least data.
type circle struct {
	team                    *Team
	stride, members, member int
}

func (t *Team) circle(stride int) circle {
	return circle{t, stride, t.size / stride, t.position / stride}
}

func (c circle) rankOf(member int) int { return c.team.rankAt((member - c.member) * c.stride) }

// partners returns the members that this one sends to and receives from in a step.
func (c circle) partners(step int) (to, from int) {
	return (c.member + step) % c.members, (c.member - step + c.members) % c.members
}

// collect sends the others their pieces, and gathers this member's in the lane's scratch space, one slot
// for each sender. The neighbour's is combined with our own as it arrives.
func (c circle) collect(l *lane, s *signature, pieceOf func(member int) []byte) {
	own := pieceOf(c.member)
	if c.member^1 >= c.members {
		l.touch(func() { copy(segmentOf(l.scratch, c.member, len(own)), own) })
	}
	for step := 1; step < c.members; step++ {
		to, from := c.partners(step)
		l.reserve(2)
		l.send(c.rankOf(to), pieceOf(to))
		if from == c.member^1 {
			l.combine(c.rankOf(from), segmentOf(l.scratch, from&^1, len(own)), own, s.typ, s.op)
		} else {
			l.receive(c.rankOf(from), segmentOf(l.scratch, from, len(own)))
		}
	}
}

// fold reduces what collect gathered, in the canonical order.
func (c circle) fold(l *lane, s *signature, dst []byte) {
	slot := func(member int) []byte { return segmentOf(l.scratch, member, len(dst)) }
	if c.members <= 2 {
		l.touch(func() { copy(dst, slot(0)) })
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
	l.touch(func() { reduce.Combine(s.typ, s.op, dst, slot(0), slot(distance)) })
}

// spread sends this member's piece to the others, and receives theirs.
func (c circle) spread(l *lane, pieceOf func(member int) []byte) {
	for step := 1; step < c.members; step++ {
		to, from := c.partners(step)
		l.exchange(c.rankOf(to), pieceOf(c.member), c.rankOf(from), pieceOf(from))
	}
}
