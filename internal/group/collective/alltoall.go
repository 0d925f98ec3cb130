package collective

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// AllToAll puts part j of rank i's src in part i of rank j's dst. The counts are this rank's own. It
// allocates only if src is larger than the scratch space, and overlaps dst other than part for part.
func (t *Team) AllToAll(typ reduce.Type, dst, src []byte, dstCounts, srcCounts []int) error {
	in, out := t.dstParts, t.srcParts
	refusal := cmp.Or(in.divide("dst", dst, typ, dstCounts), out.divide("src", src, typ, srcCounts))
	s := &signature{operation: allToAll, typ: typ}
	for peer := range t.size {
		s.balance += hash(t.rank, peer, out.size(peer)) - hash(peer, t.rank, in.size(peer))
	}
	final, err := t.agreeMessage(s, refusal, nil, 0)
	if err != nil {
		return err
	}
	if final.balance() != 0 {
		return t.findImbalance(s)
	}
	inPlace := startTogether(dst, src) && slices.Equal(in, out)
	if !inPlace && overlap(dst, src) {
		t.sticky.access(func() { src = append(t.scratch[:0], src...) })
	}
	return t.swap(dst, src, in, out, inPlace)
}

// swap is a pairwise exchange. It goes by segments, since a rank that works in
// place must first copy what it sends.
func (t *Team) swap(dst, src []byte, in, out layout, inPlace bool) error {
	if err := t.sticky.move(in.part(dst, t.rank), out.part(src, t.rank)); err != nil {
		return err
	}
	rs, spare := &t.sets[0], t.scratch[:0]
	for step := range t.size {
		peer := t.ranks[(step-t.position+t.size)%t.size]
		if peer == t.rank {
			continue
		}
		for segment := range divideUp(max(in.size(peer), out.size(peer)), t.segment) {
			given := segmentOf(out.part(src, peer), segment, t.segment)
			if inPlace {
				if len(spare)+len(given) > cap(spare) {
					if err := rs.wait(); err != nil {
						return err
					}
					spare = spare[:0]
				}
				place := spare[len(spare):][:len(given)]
				if err := rs.move(place, given); err != nil {
					return err
				}
				spare, given = spare[:len(spare)+len(given)], place
			}
			rs.exchange(peer, given, peer, segmentOf(in.part(dst, peer), segment, t.segment))
		}
	}
	return rs.wait()
}

// findImbalance names a pair of ranks whose counts differ, which the balance alone cannot do.
func (t *Team) findImbalance(s *signature) error {
	const width = 8
	sizes, parts := make([]byte, 0, width*t.size), make(layout, t.size+1)
	for peer := range t.size {
		sizes = binary.LittleEndian.AppendUint64(sizes, uint64(t.srcParts.size(peer)))
		parts[peer+1] = len(sizes)
	}
	if err := t.swap(sizes, sizes, parts, parts, true); err != nil {
		return err
	}
	ours := s.encode(t.blank(0))
	for peer := range t.size {
		if sent, due := int(binary.LittleEndian.Uint64(parts.part(sizes, peer))), t.dstParts.size(peer); sent != due {
			ours = ours.setError(mismatched, mismatch(
				peer, fmt.Sprintf("all-to-all with %d %v to rank %d", sent/s.typ.Size(), s.typ, t.rank),
				t.rank, fmt.Sprintf("%d from rank %d", due/s.typ.Size(), peer)))
			break
		}
	}
	_, err := t.mergeAll(s, ours, nil)
	return cmp.Or(err, ErrMismatch)
}
