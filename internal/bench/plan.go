package bench

import "math/bits"

// A side is one end of a copy.
type side uint64

const (
	source side = iota
	destination
)

// A plan says which blocks the requests of one round move. Both processes work them out from it.
type plan struct {
	Shape shape
	// Distinct is the number of different requests. No two have a block in common.
	Distinct int
	// PoolBlocks is the number of blocks to scatter them over, or zero to lay them back to back.
	PoolBlocks int
	Seed       uint64
}

// blocks returns the indices in its pool of one side of a request.
func (p plan) blocks(s side, request int) []int {
	indices := make([]int, p.Shape.Batch)
	for i := range indices {
		indices[i] = request*p.Shape.Batch + i
		if p.PoolBlocks > 0 {
			indices[i] = shuffle(indices[i], p.PoolBlocks, p.Seed*2+uint64(s))
		}
	}
	return indices
}

// shuffle maps 0 to n-1 onto the same numbers in an order that the seed picks, with no table. Each step
// is a bijection on the next power of two, and results past n are mapped again.
func shuffle(i, n int, seed uint64) int {
	width := bits.Len(uint(n - 1))
	mask, x := uint64(1)<<width-1, uint64(i)
	for {
		key := seed
		for range 3 {
			key = (key + 1) * golden
			x = (x + key>>32) * golden & mask
			x ^= x >> (width/2 + 1)
		}
		if x < uint64(n) {
			return int(x)
		}
	}
}
