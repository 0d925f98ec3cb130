package collective

import (
	"cmp"

	"github.com/ferry-xfer/ferry/internal/group/reduce"
)

// Gather puts each rank's src in its part of the root's dst. Other ranks' dst is ignored.
func (t *Team) Gather(typ reduce.Type, dst, src []byte, counts []int, root int) error {
	parts := t.dstParts
	refusal := cmp.Or(parts.set(typ, counts, len(src)), checkLength("src", src, parts.size(t.rank)))
	if t.rank == root {
		refusal = cmp.Or(refusal, checkLength("dst", dst, parts.total()))
	} else {
		dst = nil
	}
	s := &signature{operation: gather, typ: typ, root: root, size: parts.total(), digest: parts.digest()}
	if result, err := t.agree(s, refusal, src, parts[t.rank]); err != nil || result != nil {
		return cmp.Or(err, t.sticky.move(dst, result))
	}
	rs := &t.sets[0]
	if t.rank != root {
		rs.send(root, src)
		return rs.wait()
	}
	if err := t.sticky.move(parts.part(dst, root), src); err != nil { // first, as src may lie in another part
		return err
	}
	for step := 1; step < t.size; step++ {
		from := t.rankAt(step)
		rs.receive(from, parts.part(dst, from))
	}
	return rs.wait()
}

// Scatter puts each rank's part of the root's src in its dst. Other ranks' src is ignored.
func (t *Team) Scatter(typ reduce.Type, dst, src []byte, counts []int, root int) error {
	parts := t.srcParts
	refusal := cmp.Or(parts.set(typ, counts, len(dst)), checkLength("dst", dst, parts.size(t.rank)))
	if t.rank == root {
		refusal = cmp.Or(refusal, checkLength("src", src, parts.total()))
	} else {
		src = nil
	}
	s := &signature{operation: scatter, typ: typ, root: root, size: parts.total(), digest: parts.digest()}
	result, err := t.agree(s, refusal, src, 0)
	if err != nil {
		return err
	}
	if result != nil {
		return t.sticky.move(dst, parts.part(result, t.rank))
	}
	rs := &t.sets[0]
	if t.rank != root {
		rs.receive(root, dst)
		return rs.wait()
	}
	for step := 1; step < t.size; step++ {
		to := t.rankAt(step)
		rs.send(to, parts.part(src, to))
	}
	if err := rs.wait(); err != nil {
		return err
	}
	return t.sticky.move(dst, parts.part(src, root)) // last, as dst may lie in another part
}
