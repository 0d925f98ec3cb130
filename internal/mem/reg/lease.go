package reg

import (
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// A Handle is what one operation has of a cache. It need not cover all that was asked for: the rest is staged.
// Between the last addition and Release it is safe for concurrent use.
type Handle struct {
	cache   *Cache
	entries []*entry
}

var spareLeases = sync.Pool{New: func() any { return new(Handle) }}

// NewHandle returns an empty lease, which must be released.
func (c *Cache) NewHandle() *Handle {
	l := spareLeases.Get().(*Handle)
	l.cache = c
	return l
}

// AddRegion includes a host region. It fails only at the locked-memory limit, and so does AddMemory.
func (l *Handle) AddRegion(r *region.Region) error { return l.add(l.cache.find(r)) }

// AddMemory pins memory until Release. The caller keeps it mapped for that long.
func (l *Handle) AddMemory(memory []byte) error { return l.add(l.cache.pinOnce(memory)) }

func (l *Handle) add(e *entry, err error) error {
	if e != nil {
		l.entries = append(l.entries, e)
	}
	return err
}

// Covers reports whether memory has been included.
func (l *Handle) Covers(memory []byte) bool {
	return slices.ContainsFunc(l.entries, func(e *entry) bool { return e.covers(memory) })
}

func (e *entry) covers(memory []byte) bool {
	start, at := hostmem.Address(e.memory), hostmem.Address(memory)
	return at >= start && at-start+uintptr(len(memory)) <= uintptr(len(e.memory))
}

// AppendLocalKeys appends how a rail names each piece to locals, and the guards under which that holds to guards. It reports
// whether all the pieces are pinned.
func (l *Handle) AppendLocalKeys(pieces [][]byte, rail int, locals *[]uint32, guards *guard.Set) bool {
	at := 0
	for _, piece := range pieces {
		for tries := 0; ; tries, at = tries+1, (at+1)%len(l.entries) { // a piece is most often in the last one's region, or the next
			if tries == len(l.entries) {
				return false
			}
			if e := l.entries[at]; e.locals != nil && e.covers(piece) {
				*locals = append(*locals, e.locals[rail])
				guards.Add(&e.guard)
				break
			}
		}
	}
	return true
}

// Blocks reports whether Release has memory to unpin, which takes a lock and a system call.
func (l *Handle) Blocks() bool {
	return slices.ContainsFunc(l.entries, func(e *entry) bool { return e.region == nil })
}

// Release follows the cards' last use of the memory. A nil lease needs none.
func (l *Handle) Release() {
	if l == nil {
		return
	}
	for _, e := range l.entries {
		if e.region != nil {
			e.leases.Add(-1)
			continue
		}
		l.cache.mu.Lock()
		l.cache.remove(e)
		l.cache.mu.Unlock()
	}
	clear(l.entries)
	l.cache, l.entries = nil, l.entries[:0]
	spareLeases.Put(l)
}

// RollBack is Release after an addition has failed. That has evicted all else that it could, and this evicts the rest.
func (l *Handle) RollBack() {
	c := l.cache
	l.Release()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.evict() {
	}
}
