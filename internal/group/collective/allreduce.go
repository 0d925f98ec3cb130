package collective

import (
	"cmp"
	"math/bits"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// Allreduce sets every rank's dst to the reduction of every rank's src.
func (t *Team) Allreduce(typ reduce.Type, dst, src []byte, op reduce.Op) error {
	s := &signature{operation: allreduce, typ: typ, op: op, size: len(src)}
	if result, err := t.agree(s, checkLength("dst", dst, len(src)), src, 0); err != nil || result != nil {
		return cmp.Or(err, t.sticky.move(dst, result))
	}
	src, err := t.sticky.unalias(dst, src)
	if err != nil {
		return err
	}
	if t.size > 1 && len(src) >= t.size*t.leastPiece {
		return t.halveAndDouble(s, dst, src)
	}
	root := t.ranks[0]
	if err := t.reduceUp(s, t.canonicalTree(root), dst, src); err != nil {
		return err
	}
	return t.sendDown(t.hostTree(root), dst)
}

// halveAndDouble is recursive halving and doubling. It halves each segment with
// a partner for every factor of two in the team's size, reduces what is left in
// a subgroup, and retraces its steps with the result. The nearest partner comes
// first, so the most data stays within a host.
func (t *Team) halveAndDouble(s *signature, dst, src []byte) error {
	levels := bits.TrailingZeros(uint(t.size))
	c := t.subgroup(1 << levels)
	stages := 2 * levels
	if c.members > 1 {
		stages += 2
	}
	size := t.size * t.pieceSize()
	return t.pipeline(divideUp(len(src), size), stages, func(rs *requestSet, segment, stage int) {
		level := min(stage, stages-1-stage)
		outward := stage == level
		sum := segmentOf(dst, segment, size)
		for before := range level {
			sum, _ = t.halves(sum, s.typ, before)
		}
		sofar := sum
		if stage == 0 {
			sofar = segmentOf(src, segment, size)
		}
		switch {
		case level < levels:
			partner := t.ranks[t.position^1<<level]
			ours, theirs := t.halves(sum, s.typ, level)
			if outward {
				kept, given := t.halves(sofar, s.typ, level)
				rs.send(partner, given)
				rs.combine(partner, ours, kept, s.typ, s.op)
			} else {
				rs.exchange(partner, ours, partner, theirs)
			}
		case outward:
			c.collect(rs, s, func(member int) []byte { return portionOf(sofar, s.typ, member, c.members) })
		default:
			pieceOf := func(member int) []byte { return portionOf(sum, s.typ, member, c.members) }
			c.fold(rs, s, pieceOf(c.member))
			c.allgather(rs, pieceOf)
		}
	})
}

// halves splits b between this rank and its partner at a level.
func (t *Team) halves(b []byte, typ reduce.Type, level int) (ours, theirs []byte) {
	side := t.position >> level & 1
	return portionOf(b, typ, side, 2), portionOf(b, typ, 1-side, 2)
}
