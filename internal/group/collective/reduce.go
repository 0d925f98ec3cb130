package collective

import (
	"bytes"
	"cmp"
	"math/bits"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// Reduce sets the root's dst to the reduction of every rank's src. Other ranks' dst is ignored.
func (t *Team) Reduce(typ reduce.Type, dst, src []byte, op reduce.Op, root int) error {
	var refusal error
	if t.rank == root {
		refusal = checkLength("dst", dst, len(src))
	} else {
		dst = nil
	}
	s := &signature{operation: reduceToRoot, typ: typ, op: op, root: root, size: len(src)}
	if result, err := t.agree(s, refusal, src, 0); err != nil || result != nil {
		return cmp.Or(err, t.sticky.move(dst, result))
	}
	src, err := t.sticky.unalias(dst, src)
	if err != nil {
		return err
	}
	return t.reduceUp(s, t.canonicalTree(root), dst, src)
}

// reduceUp combines each segment with that of one child after another, and passes it to the parent.
func (t *Team) reduceUp(s *signature, tr *tree, dst, src []byte) error {
	if t.size == 1 {
		return t.sticky.move(dst, src)
	}
	stages := len(tr.children)
	if tr.parent != nobody {
		stages++
	}
	return t.pipeline(divideUp(len(src), t.segment), stages, func(rs *requestSet, segment, stage int) {
		sofar := segmentOf(src, segment, t.segment)
		sum := rs.scratch[:len(sofar)]
		if tr.parent == nobody {
			sum = segmentOf(dst, segment, t.segment)
		}
		if stage > 0 {
			sofar = sum
		}
		if stage < len(tr.children) {
			rs.combine(tr.children[stage], sum, sofar, s.typ, s.op)
		} else {
			rs.send(tr.parent, sofar)
		}
	})
}

// Allreduce sets every rank's dst to the reduction of every rank's src.
func (t *Team) Allreduce(typ reduce.Type, dst, src []byte, op reduce.Op) error {
	s := &signature{operation: allreduce, typ: typ, op: op, size: len(src)}
	result, err := t.agree(s, checkLength("dst", dst, len(src)), src, 0)
	if err != nil {
		return err
	}
	if result != nil {
		return t.sticky.move(dst, result)
	}
	src, err = t.sticky.unalias(dst, src)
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

// ReduceScatter sets each rank's dst to its part of the reduction of every rank's src. It allocates only
// if dst overlaps src and is neither its start nor this rank's part of it.
func (t *Team) ReduceScatter(typ reduce.Type, dst, src []byte, counts []int, op reduce.Op) error {
	parts := t.srcParts
	refusal := cmp.Or(parts.divide("src", src, typ, counts), checkLength("dst", dst, parts.size(t.rank)))
	s := &signature{operation: reduceScatter, typ: typ, op: op, size: len(src), digest: parts.digest()}
	result, err := t.agree(s, refusal, src, 0)
	if err != nil {
		return err
	}
	if result != nil {
		return t.sticky.move(dst, parts.part(result, t.rank))
	}

	// At the start of src, a segment of dst covers only that segment and earlier ones of any part, so it
	// may be written once they have been sent.
	shifted := overlap(dst, src) && !startTogether(dst, parts.part(src, t.rank))
	if shifted && !startTogether(dst, src) {
		t.sticky.access(func() { src, shifted = bytes.Clone(src), false })
	}
	c, size := t.subgroup(1), t.pieceSize()
	segments := divideUp(parts.largest(), size)
	pieceOf := func(rank, segment int) []byte { return segmentOf(parts.part(src, rank), segment, size) }
	if t.size == 2 && !shifted {
		peer := t.rankAt(1)
		return t.pipeline(segments, 1, func(rs *requestSet, segment, _ int) {
			rs.send(peer, pieceOf(peer, segment))
			rs.combine(peer, segmentOf(dst, segment, size), pieceOf(t.rank, segment), typ, op)
		})
	}
	return t.relay(segments, func(rs *requestSet, segment int) {
		c.collect(rs, s, func(member int) []byte { return pieceOf(t.ranks[member], segment) })
	}, func(rs *requestSet, segment int) {
		c.fold(rs, s, segmentOf(dst, segment, size))
	})
}
