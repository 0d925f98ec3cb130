package main

import (
	"bytes"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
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

// spares is how many buffers of a size are kept. One may be reused at once, or lie poisoned for long.
const spares = 3

// A pool holds an agent's poisoned buffers, and checks each on its way out.
type pool struct {
	agent    *ferry.Agent
	counters *counters

	mu   sync.Mutex
	idle [sizeBits + 1][]*buffer // by the power of two of their size
}

// take returns a buffer with size bytes in use, which are still poison.
func (p *pool) take(size int) *buffer {
	class := bits.Len(uint(size))
	b := p.remove(class, rand.N(spares))
	if b == nil {
		b = &buffer{mapped: oneIn(2)}
		if b.mapped {
			b.region = must(p.agent.Alloc(1 << class))
			b.memory = b.region.Bytes()
		} else {
			b.memory = make([]byte, 1<<class)
		}
		copy(b.memory, poisons)
	}
	if b.region == nil && oneIn(2) {
		b.region = must(p.agent.Register(b.memory))
	} else if b.region == nil {
		b.region = must(p.agent.Attach(&store{buffer: b}))
	}
	b.idleUnder.Store(0)
	b.scatter(size)
	return b
}

// put poisons a buffer that Ferry, by the given guarantee, will no longer touch.
func (p *pool) put(b *buffer, guarantee int32) {
	b.idleUnder.Store(guarantee)
	b.fill(poisons)
	if oneIn(8) {
		b.closeRegion()
	}
	if b.memory == nil {
		return
	}
	class := bits.Len(uint(len(b.memory))) - 1
	p.mu.Lock()
	p.idle[class] = slices.Insert(p.idle[class], 0, b)
	p.mu.Unlock()
	if oldest := p.remove(class, spares); oldest != nil {
		oldest.closeRegion()
	}
}

// remove takes out the buffer at that index, counting from the newest, if there
// is one.
func (p *pool) remove(class, index int) (b *buffer) {
	p.mu.Lock()
	if index < len(p.idle[class]) {
		b = p.idle[class][index]
		p.idle[class] = slices.Delete(p.idle[class], index, index+1)
	}
	p.mu.Unlock()
	if b != nil {
		check(b.checkPoison())
		p.counters.add("poison checks", 1)
	}
	return b
}

// checkAll empties a pool that is no longer in use, and leaves the regions for Agent.Close.
func (p *pool) checkAll() {
	for class := range p.idle {
		for len(p.idle[class]) > 0 {
			p.remove(class, 0)
		}
	}
}
