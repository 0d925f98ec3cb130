package collective

import (
	"cmp"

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
