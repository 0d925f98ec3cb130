package bench

import (
	"iter"
	"math/bits"

	"github.com/ferry-xfer/ferry"
)

// A side is one end of a copy.
type side uint64

const (
	source side = iota
	destination
)

func (s side) other() side { return 1 - s }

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

// lists returns one side of each request.
func (p plan) lists(pool *ferry.Region, s side) []ferry.List {
	blocks, lists := pool.Blocks(int64(p.Shape.Block)), make([]ferry.List, p.Distinct)
	for request := range lists {
		if p.PoolBlocks == 0 {
			lists[request] = blocks.Slice(request*p.Shape.Batch, (request+1)*p.Shape.Batch)
		} else {
			lists[request] = blocks.Pick(p.blocks(s, request))
		}
	}
	return lists
}

// A move is one block of one request, and its indices in the two pools.
type move struct {
	request, index int
	to, from       int
}

func (p plan) moves() iter.Seq[move] {
	return func(yield func(move) bool) {
		for request := range p.Distinct {
			from := p.blocks(source, request)
			for i, to := range p.blocks(destination, request) {
				if !yield(move{request, i, to, from[i]}) {
					return
				}
			}
		}
	}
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
