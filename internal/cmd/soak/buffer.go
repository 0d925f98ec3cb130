package main

import (
	"bytes"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferry-xfer/ferry"
)

// maxPieces is more than one chunk can name.
const maxPieces = 2048

// A buffer is a region, and the scattered part of it that is in use. All the rest is poison.
type buffer struct {
	memory []byte        // nil once it has been unmapped
	region *ferry.Region // nil once it has been closed
	mapped bool          // by Alloc

	list   ferry.List
	pieces [][]byte // the same bytes as list

	// idleUnder is the guarantee by which Ferry has to leave it alone, or zero while it is in use.
	idleUnder atomic.Int32
}

// scatter picks size bytes, as blocks in a random order and a short tail.
func (b *buffer) scatter(size int) {
	block := max(1, size/spread(bits.Len(maxPieces-1)))
	tail := len(b.memory) - size%block
	picks := rand.Perm(tail / block)[:size/block]
	b.list = ferry.Concat(b.region.Blocks(int64(block)).Pick(picks), b.region.Range(int64(tail), int64(size%block)))
	b.pieces = b.pieces[:0]
	for _, i := range picks {
		b.pieces = append(b.pieces, b.memory[i*block:][:block])
	}
	b.pieces = append(b.pieces, b.memory[tail:])
}

func (b *buffer) fill(from []byte) {
	for _, piece := range b.pieces {
		from = from[copy(piece, from):]
	}
}

func (b *buffer) compare(want []byte) error {
	at := 0
	for _, piece := range b.pieces {
		if i := mismatch(piece, want[at:]); i >= 0 {
			return fmt.Errorf("byte %d of %d was %#x and not %#x", at+i, len(want), piece[i], want[at+i])
		}
		at += len(piece)
	}
	return nil
}

func (b *buffer) holdsPoison() bool {
	return slices.ContainsFunc(b.pieces, func(piece []byte) bool { return bytes.IndexByte(piece, poison) >= 0 })
}

func (b *buffer) checkPoison() error {
	if i := mismatch(b.memory, poisons); i >= 0 {
		return violation(int(b.idleUnder.Load()), "byte %d of %d was written late or out of bounds, with %#x", i, len(b.memory), b.memory[i])
	}
	return nil
}

// closeRegion unmaps what came from Alloc, so that a late touch is a crash.
func (b *buffer) closeRegion() {
	if b.region != nil {
		check(b.region.Close())
	}
	b.region = nil
	if b.mapped {
		b.memory, b.pieces = nil, nil
	}
}

// mismatch returns where got first differs from the start of want, or -1.
func mismatch(got, want []byte) int {
	if bytes.HasPrefix(want, got) {
		return -1
	}
	for i := range got {
		if got[i] != want[i] {
			return i
		}
	}
	return 0 // it is changing as we look
}

// A store is a buffer as a user's Store. Unlike memory, it can tell when it is read too late.
type store struct {
	buffer *buffer
	closed atomic.Bool
}

func (s *store) Size() int64 { return int64(len(s.buffer.memory)) }

func (s *store) Close() error {
	s.closed.Store(true)
	return nil
}

func (s *store) ReadAt(p []byte, off int64) (int, error) { return s.move(p, s.buffer.memory[off:]) }

func (s *store) WriteAt(p []byte, off int64) (int, error) { return s.move(s.buffer.memory[off:], p) }

func (s *store) move(dst, src []byte) (int, error) {
	if n := min(len(dst), len(src)); rand.N(256<<10) < n {
		time.Sleep(rand.N(time.Millisecond)) // gives a close something to wait for
	}
	n := copy(dst, src)
	if s.closed.Load() {
		check(violation(4, "a store was in use after it had been closed"))
	}
	if guarantee := s.buffer.idleUnder.Load(); guarantee != 0 {
		check(violation(int(guarantee), "a store was in use after it had been given back"))
	}
	return n, nil
}
