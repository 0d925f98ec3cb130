package main

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry"
)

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
