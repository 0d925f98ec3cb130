//go:build (amd64 || arm64) && !race && !purego

package memcopy

import (
	"slices"
	"unsafe"
)

const (
	// lookahead is how many bytes ahead of the copy the start of a move is fetched. Its first lines
	// are enough: they take the TLB miss, and the hardware's prefetcher does better with the rest.
	lookahead = 2048
	// maxAhead bounds the lookahead in moves, since a core can wait for only so many lines.
	maxAhead = 16
	// From these mean sizes up to longMove, it pays to take a side's TLB misses before copying. The lookahead does as well
	// for smaller moves. A non-temporal store to a new page holds up all those behind it, so destinations gain sooner.
	warmSourceFrom, warmDestinationFrom = 2 << 10, 512
)

// A move is one step of a kernel. The assembly knows this layout.
type move struct {
	dst, src *byte
	n        int
}

// A plan lines the two sides up as moves, so that a kernel can see the ones to come.
type plan struct {
	moves []move
}

func (p *plan) copy(dst, src [][]byte, mode Mode) {
	if !hasKernels() || (mode == Cached && len(dst) == 1 && len(src) == 1 && len(dst[0]) < longMove) {
		copyGeneric(dst, src)
		return
	}
	size := p.lineUp(dst, src)
	if size == 0 {
		return
	}
	count := len(p.moves)
	ahead := min(max(lookahead*count/size, 1), maxAhead)
	for range ahead { // the last moves look past the end
		p.moves = append(p.moves, p.moves[count-1])
	}
	mean := size / count
	if len(src) > 1 && warmSourceFrom <= mean && mean < longMove {
		warmMoves(&p.moves[0], count, unsafe.Offsetof(move{}.src))
	}
	if len(dst) > 1 && warmDestinationFrom <= mean && mean < longMove && mode == Streamed {
		warmMoves(&p.moves[0], count, unsafe.Offsetof(move{}.dst))
	}
	if mode == Streamed {
		moveStreamed(&p.moves[0], count, ahead)
	} else {
		moveAllCached(p.moves, count, ahead, mean)
	}
	clear(p.moves) // or the plan would keep the caller's memory alive
}

func (p *plan) lineUp(dst, src [][]byte) (size int) {
	moves := slices.Grow(p.moves[:0], len(dst)+len(src)+maxAhead)
	var from []byte
pieces:
	for _, to := range dst {
		for len(to) > 0 {
			for len(from) == 0 {
				if len(src) == 0 {
					break pieces
				}
				from, src = src[0], src[1:]
			}
			n := min(len(to), len(from))
			moves = append(moves, move{&to[0], &from[0], n})
			to, from, size = to[n:], from[n:], size+n
		}
	}
	p.moves = moves
	return size
}

// The kernels make count moves, and read the ahead moves that follow them.

//go:noescape
func moveCached(moves *move, count, ahead int)

//go:noescape
func moveStreamed(moves *move, count, ahead int)

// warmMoves is warm for one side of count moves, which is given by its offset in them.
//
//go:noescape
func warmMoves(moves *move, count int, side uintptr)

//go:noescape
func warm(pieces [][]byte)
