package collective

import (
	"bytes"
	"cmp"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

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
