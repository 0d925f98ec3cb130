package copybench

import (
	"fmt"
	"iter"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/bench"
)

// A side is one end of a copy.
type side uint64

const (
	source side = iota
	destination
)

func (s side) other() side { return 1 - s }

// A plan says which blocks the requests of one round move, in one flow. Every process works them out from it.
type plan struct {
	Shape shape
	// Distinct is the number of different requests. No two have a block in common.
	Distinct int
	// PoolBlocks is the number of blocks to scatter them over, or zero to lay them back to back.
	PoolBlocks  int
	Seed        uint64
	Flow, Flows int
}

func (p plan) of(flow int) plan {
	p.Flow = flow
	return p
}

// stored returns the number of one of the flow's blocks in storage, where the
// flows' blocks are interleaved.
func (p plan) stored(block int) int { return block*p.Flows + p.Flow }

// blocks returns the indices in its pool of one side of a request.
func (p plan) blocks(s side, request int) []int {
	indices := make([]int, p.Shape.Batch)
	for i := range indices {
		indices[i] = request*p.Shape.Batch + i
		if p.PoolBlocks > 0 {
			indices[i] = bench.Shuffle(indices[i], p.PoolBlocks, (p.Seed+uint64(p.Flow)<<32)*2+uint64(s))
		}
	}
	return indices
}

// A choice is one side of a request: the blocks that are picked, or else those from first on.
type choice struct {
	shape
	first  int
	picked []int
}

func (p plan) choose(s side, request int) choice {
	if p.PoolBlocks == 0 {
		return choice{shape: p.Shape, first: request * p.Shape.Batch}
	}
	return choice{shape: p.Shape, picked: p.blocks(s, request)}
}

func (c choice) of(pool *ferry.Region) ferry.List {
	blocks := pool.Blocks(int64(c.Block))
	if c.picked == nil {
		return blocks.Slice(c.first, c.first+c.Batch)
	}
	return blocks.Pick(c.picked)
}

// A move is one block of one request, and its indices in the two pools.
type move struct {
	request, index int
	to, from       int
}

// at returns the block's index in the pool at one end.
func (m move) at(end side) int {
	if end == source {
		return m.from
	}
	return m.to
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

// pattern gives each flow its own, so that a block in another flow's pool is
// noticed too.
func (p plan) pattern(pat bench.Pattern) bench.Pattern {
	return pat*bench.Pattern(p.Flows) + bench.Pattern(p.Flow)
}

func (p plan) errMismatch(m move) error {
	return fmt.Errorf("verification failed: block %d of request %d, at offset %d of the destination, does not hold the source's bytes from offset %d",
		m.index, m.request, m.to*p.Shape.Block, m.from*p.Shape.Block)
}
