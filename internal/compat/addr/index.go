package addr

import (
	"cmp"
	"iter"
	"math"
	"math/rand/v2"
)

// An index is an interval tree of entries for each space. A change or a search takes logarithmic time.
type index struct {
	roots  map[space]*node
	visits int // nodes visited, which tests count
}

// A space is an address space: a kind of memory on one device.
type space struct {
	kind   Kind
	device uint64
}

func (e *entry) space() space { return space{e.kind, e.Device} }

// A node is one of a treap.
type node struct {
	*entry
	left, right *node
	priority    uint64
	maxEnd      uint64 // the greatest end in its subtree
}

// before orders entries by address, with outer ones first.
func (e *entry) before(f *entry) bool {
	return cmp.Or(cmp.Compare(e.Addr, f.Addr), cmp.Compare(f.end, e.end), cmp.Compare(e.region.Serial, f.region.Serial)) < 0
}

func (x *index) add(e *entry) {
	if x.roots == nil {
		x.roots = make(map[space]*node)
	}
	left, right := x.split(x.roots[e.space()], e)
	x.roots[e.space()] = x.join(x.join(left, &node{entry: e, priority: rand.Uint64(), maxEnd: e.end}), right)
}

// remove takes out an entry that has been added.
func (x *index) remove(e *entry) {
	if root := x.join(x.split(x.roots[e.space()], e)); root != nil {
		x.roots[e.space()] = root
	} else {
		delete(x.roots, e.space())
	}
}

// split returns the trees of the entries before e and after it.
func (x *index) split(n *node, e *entry) (left, right *node) {
	switch {
	case n == nil:
		return nil, nil
	case n.entry == e:
		return n.left, n.right
	case n.before(e):
		n.right, right = x.split(n.right, e)
		return x.update(n), right
	default:
		left, n.left = x.split(n.left, e)
		return left, x.update(n)
	}
}

func (x *index) join(left, right *node) *node {
	switch {
	case left == nil || right == nil:
		return cmp.Or(left, right)
	case left.priority > right.priority:
		left.right = x.join(left.right, right)
		return x.update(left)
	default:
		right.left = x.join(left, right.left)
		return x.update(right)
	}
}

func (x *index) update(n *node) *node {
	x.visits++
	n.maxEnd = n.end
	for _, child := range [...]*node{n.left, n.right} {
		if child != nil {
			n.maxEnd = max(n.maxEnd, child.maxEnd)
		}
	}
	return n
}

// covering yields the entries that start at start or before, and end at end or after. Inner ones come first.
func (x *index) covering(where space, start, end uint64) iter.Seq[*entry] {
	return func(yield func(*entry) bool) { x.walk(x.roots[where], start, end, yield) }
}

func (x *index) walk(n *node, start, end uint64, yield func(*entry) bool) bool {
	for ; n != nil && n.maxEnd >= end; n = n.left {
		x.visits++
		if n.Addr <= start && (!x.walk(n.right, start, end, yield) || (n.end >= end && !yield(n.entry))) {
			return false
		}
	}
	return true
}

// overlapping yields the entries that have a byte in common with e.
func (x *index) overlapping(e *entry) iter.Seq[*entry] {
	if e.end <= e.Addr {
		return func(func(*entry) bool) {}
	}
	return x.covering(e.space(), e.end-1, e.Addr+1)
}

// nextStart returns the first address after the given one at which an entry starts.
func (x *index) nextStart(where space, address uint64) uint64 {
	next := uint64(math.MaxUint64)
	for n := x.roots[where]; n != nil; x.visits++ {
		if n.Addr > address {
			next, n = n.Addr, n.left
		} else {
			n = n.right
		}
	}
	return next
}
