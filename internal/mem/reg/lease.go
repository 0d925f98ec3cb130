package reg

import (
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/mem/region"
)

// A Handle keeps the registrations of one operation in a cache. It need not cover all that was asked for: the rest is
// copied through the ring. Between the last addition and Release it is safe for concurrent use.
type Handle struct {
	cache   *Cache
	entries []*entry
}

var handlePool = sync.Pool{New: func() any { return new(Handle) }}

// NewHandle returns an empty handle, which must be released.
func (c *Cache) NewHandle() *Handle {
	h := handlePool.Get().(*Handle)
	h.cache = c
	return h
}

// AddRegion includes a host region. It fails only at the locked-memory limit, and so does AddMemory.
func (h *Handle) AddRegion(r *region.Region) error { return h.add(h.cache.find(r)) }

// AddMemory registers memory until Release. The caller keeps it mapped for that long.
func (h *Handle) AddMemory(memory []byte) error { return h.add(h.cache.registerOnce(memory)) }

func (h *Handle) add(e *entry, err error) error {
	if e != nil {
		h.entries = append(h.entries, e)
	}
	return err
}

// Covers reports whether memory has been included.
func (h *Handle) Covers(memory []byte) bool {
	return slices.ContainsFunc(h.entries, func(e *entry) bool { return e.covers(memory) })
}

func (e *entry) covers(memory []byte) bool {
	start, at := hostmem.Address(e.memory), hostmem.Address(memory)
	return at >= start && at-start+uintptr(len(memory)) <= uintptr(len(e.memory))
}

// AppendLocalKeys appends each piece's local key on a rail to locals, and the guards that keep those keys valid to
// guards. It reports whether all the pieces are registered.
func (h *Handle) AppendLocalKeys(pieces [][]byte, rail int, locals *[]uint32, guards *guard.Set) bool {
	at := 0
	for _, piece := range pieces {
		for tries := 0; ; tries, at = tries+1, (at+1)%len(h.entries) { // a piece is most often in the last one's region, or the next
			if tries == len(h.entries) {
				return false
			}
			if e := h.entries[at]; e.locals != nil && e.covers(piece) {
				*locals = append(*locals, e.locals[rail])
				guards.Add(&e.guard)
				break
			}
		}
	}
	return true
}

// Blocks reports whether Release has memory to deregister, which takes a lock and a system call.
func (h *Handle) Blocks() bool {
	return slices.ContainsFunc(h.entries, func(e *entry) bool { return e.region == nil })
}

// Release follows the NICs' last use of the memory. A nil handle needs none.
func (h *Handle) Release() {
	if h == nil {
		return
	}
	for _, e := range h.entries {
		if e.region != nil {
			e.handles.Add(-1)
			continue
		}
		h.cache.mu.Lock()
		h.cache.remove(e)
		h.cache.mu.Unlock()
	}
	clear(h.entries)
	h.cache, h.entries = nil, h.entries[:0]
	handlePool.Put(h)
}

// RollBack is Release after an addition has failed. It also evicts every entry that is not in use.
func (h *Handle) RollBack() {
	c := h.cache
	h.Release()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.evict() {
	}
}
