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
	final, err := t.confer(s, refusal, nil, 0)
	if err != nil {
		return err
	}
	if final.balance() != 0 {
		return t.findImbalance(s)
	}
	inPlace := startTogether(dst, src) && slices.Equal(in, out)
	if !inPlace && overlap(dst, src) {
		t.post.touch(func() { src = append(t.scratch[:0], src...) })
	}
	return t.swap(dst, src, in, out, inPlace)
}

// swap has the ranks meet in pairs. It goes by segments, as either of a pair may be working in place, and
// then has to put aside what it sends.
func (t *Team) swap(dst, src []byte, in, out layout, inPlace bool) error {
	if err := t.post.move(in.part(dst, t.rank), out.part(src, t.rank)); err != nil {
		return err
	}
	l, aside := &t.lanes[0], t.scratch[:0]
	for step := range t.size {
		peer := t.ranks[(step-t.position+t.size)%t.size]
		if peer == t.rank {
			continue
		}
		for segment := range divideUp(max(in.size(peer), out.size(peer)), t.segment) {
			given := segmentOf(out.part(src, peer), segment, t.segment)
			if inPlace {
				if len(aside)+len(given) > cap(aside) {
					if err := l.wait(); err != nil {
						return err
					}
					aside = aside[:0]
				}
				place := aside[len(aside):][:len(given)]
				if err := l.move(place, given); err != nil {
					return err
				}
				aside, given = aside[:len(aside)+len(given)], place
			}
			l.exchange(peer, given, peer, segmentOf(in.part(dst, peer), segment, t.segment))
		}
	}
	return l.wait()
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
	ours := t.blank(0)
	s.encode(ours)
	for peer := range t.size {
		if sent, due := int(binary.LittleEndian.Uint64(parts.part(sizes, peer))), t.dstParts.size(peer); sent != due {
			ours = ours.object(mismatched, mismatch(
				peer, fmt.Sprintf("all-to-all with %d %v to rank %d", sent/s.typ.Size(), s.typ, t.rank),
				t.rank, fmt.Sprintf("%d from rank %d", due/s.typ.Size(), peer)))
			break
		}
	}
	_, err := t.settle(s, ours, nil)
	return cmp.Or(err, ErrMismatch)
}
