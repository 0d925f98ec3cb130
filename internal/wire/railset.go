package wire

import (
	"iter"
	"math/bits"
)

// MaxRails is how many NICs an agent may have.
const MaxRails = 64

// A RailSet has some of one agent's NICs, by their indices.
type RailSet uint64

// FirstRails returns the set of the first n.
func FirstRails(n int) RailSet { return 1<<n - 1 }

// Has is false for an index that is out of range.
func (s RailSet) Has(rail int) bool { return s>>uint(rail)&1 != 0 }

// Len returns how many it has.
func (s RailSet) Len() int { return bits.OnesCount64(uint64(s)) }

// Index returns how many of its members come before a rail.
func (s RailSet) Index(rail int) int { return (s & FirstRails(rail)).Len() }

// All yields the members in order.
func (s RailSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := s; rest != 0 && yield(bits.TrailingZeros64(uint64(rest))); {
			rest &= rest - 1
		}
	}
}
