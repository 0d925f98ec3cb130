package region

import (
	"cmp"
	"iter"
	"slices"
)

// maxLeaf bounds what one change to an index moves.
const maxLeaf = 256

// An index keeps mappings in order, in leaves that are never empty.
type index struct{ leaves [][]mapping }

type mapping struct {
	start  uintptr
	serial uint32
	region *Region
}

func compareMappings(a, b mapping) int {
	return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.serial, b.serial))
}

// find returns where m is or would go. There must be a leaf.
func (x *index) find(m mapping) (leaf, at int) {
	leaf, _ = slices.BinarySearchFunc(x.leaves[:len(x.leaves)-1], m, func(l []mapping, m mapping) int { return compareMappings(l[len(l)-1], m) })
	at, _ = slices.BinarySearchFunc(x.leaves[leaf], m, compareMappings)
	return leaf, at
}

func (x *index) add(m mapping) {
	if len(x.leaves) == 0 {
		x.leaves = append(x.leaves, []mapping{m})
		return
	}
	leaf, at := x.find(m)
	grown := slices.Insert(x.leaves[leaf], at, m)
	x.leaves[leaf] = grown
	if len(grown) > maxLeaf {
		x.leaves = slices.Replace(x.leaves, leaf, leaf+1, slices.Clone(grown[:maxLeaf/2]), slices.Clone(grown[maxLeaf/2:]))
	}
}

func (x *index) remove(m mapping) {
	leaf, at := x.find(m)
	x.leaves[leaf] = slices.Delete(x.leaves[leaf], at, at+1)
	if len(x.leaves[leaf]) == 0 {
		x.leaves = slices.Delete(x.leaves, leaf, leaf+1)
	}
}

// backFrom yields the mappings that start no later than an address, the latest first.
func (x *index) backFrom(address uintptr) iter.Seq[mapping] {
	return func(yield func(mapping) bool) {
		if len(x.leaves) == 0 {
			return
		}
		for leaf, at := x.find(mapping{start: address + 1}); leaf > 0 || at > 0; {
			if at == 0 {
				leaf--
				at = len(x.leaves[leaf])
			}
			at--
			if !yield(x.leaves[leaf][at]) {
				return
			}
		}
	}
}
