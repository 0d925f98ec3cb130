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

// Allgather puts each rank's src in its part of every rank's dst.
func (t *Team) Allgather(typ reduce.Type, dst, src []byte, counts []int) error {
	return t.allgather(&signature{operation: allgather, typ: typ}, dst, src, counts, nil)
}

// A Purpose names an operation that is built on AllgatherRecords.
type Purpose uint8

// The purposes.
const (
	Split  = Purpose(split)
	Expose = Purpose(expose)
	Fence  = Purpose(fence)
)

// AllgatherRecords is an allgather of equal records, for which the ranks must
// also agree on the purpose and the id. A refusal is this rank's own failure.
// All ranks then get its text and its kind, as for a bad argument.
func (t *Team) AllgatherRecords(purpose Purpose, id uint64, all, mine []byte, refusal error) error {
	return t.allgather(&signature{operation: operation(purpose), typ: reduce.Uint8, digest: id}, all, mine, nil, refusal)
}

func (t *Team) allgather(s *signature, dst, src []byte, counts []int, refusal error) error {
	parts := t.dstParts
	refusal = cmp.Or(refusal, parts.set(s.typ, counts, len(src)),
		checkLength("src", src, parts.size(t.rank)), checkLength("dst", dst, parts.total()))
	s.size = parts.total()
	s.digest += parts.digest()
	if result, err := t.agree(s, refusal, src, parts[t.rank]); err != nil || result != nil {
		return cmp.Or(err, t.sticky.move(dst, result))
	}
	if err := t.sticky.move(parts.part(dst, t.rank), src); err != nil {
		return err
	}
	rs := &t.sets[0]
	for step := range t.size - 1 {
		rs.exchange(t.rankAt(1), parts.part(dst, t.rankAt(-step)), t.rankAt(-1), parts.part(dst, t.rankAt(-step-1)))
		if err := rs.wait(); err != nil {
			return err
		}
	}
	return nil
}
