package collective

import "slices"

const nobody = -1

// A tree is the ranks next to this one in a tree. The children with the smallest subtrees come first.
type tree struct {
	parent   int
	children []int
}

func (tr *tree) reset() { tr.parent, tr.children = nobody, tr.children[:0] }

// addBinomial adds the neighbours of one member in a binomial tree. Whatever
// the root, the same ranges of members are joined in the same order: the root
// merely stands in for the first member of each range that it is in.
func (tr *tree) addBinomial(members, member, root int, rankOf func(member int) int) {
	for distance := 1; distance < members; distance *= 2 {
		head := member &^ (2*distance - 1)
		if head == root&^(2*distance-1) {
			head = root
		}
		if head != member {
			tr.parent = rankOf(head)
			return
		}
		if sibling := (member ^ distance) &^ (distance - 1); sibling < members {
			tr.children = append(tr.children, rankOf(sibling))
		}
	}
}

// canonicalTree is the tree that defines the order of every reduction.
func (t *Team) canonicalTree(root int) *tree {
	t.tree.reset()
	t.tree.addBinomial(t.size, t.position, t.positions[root], func(position int) int { return t.ranks[position] })
	return &t.tree
}

// hostTree is a binomial tree within each host, under one among the hosts, so it enters each host once.
func (t *Team) hostTree(root int) *tree {
	host, rootHost := t.hostOf(t.rank), t.hostOf(root)
	leaderOf := func(host int) int {
		if host == rootHost {
			return root
		}
		return t.ranks[t.hostStarts[host]]
	}
	start, end, leader := t.hostStarts[host], t.hostStarts[host+1], leaderOf(host)
	t.tree.reset()
	t.tree.addBinomial(end-start, t.position-start, t.positions[leader]-start, func(member int) int { return t.ranks[start+member] })
	if t.rank == leader {
		t.tree.addBinomial(len(t.hostStarts)-1, host, rootHost, leaderOf)
	}
	return &t.tree
}

// chain runs round the ring of positions, with the root moved to the front of its host so that it too
// enters each host once.
func (t *Team) chain(root int) *tree {
	start := t.hostStarts[t.hostOf(root)]
	swapped := func(position int) int {
		switch position {
		case start:
			return t.positions[root]
		case t.positions[root]:
			return start
		}
		return position
	}
	place := swapped(t.position)
	t.tree.reset()
	if place != start {
		t.tree.parent = t.ranks[swapped((place+t.size-1)%t.size)]
	}
	if next := (place + 1) % t.size; next != start {
		t.tree.children = append(t.tree.children, t.ranks[swapped(next)])
	}
	return &t.tree
}

func (t *Team) hostOf(rank int) int {
	next, _ := slices.BinarySearch(t.hostStarts, t.positions[rank]+1)
	return next - 1
}
