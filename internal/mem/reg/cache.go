package reg

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/queue"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// Bounds limit what a cache keeps.
type Bounds struct {
	Entries int
	Bytes   int64
}

// Counts say what a cache has done.
type Counts struct{ Hits, Misses, Evictions, Implicit int64 }

// A Cache registers the regions of any agent in this process with NICs that are not that agent's. It keeps each
// registration until it needs the room or the region closes. It cannot tell when other memory is freed, so it registers
// that anew for each operation.
type Cache struct {
	bounds Bounds
	logger *slog.Logger
	stop   func()

	mu       sync.Mutex // held while registering
	rails    Rails
	closed   bool
	byRegion map[*region.Region]*entry
	byAge    queue.Of[*entry] // of those, from the least recently used
	bytes    int64            // of those
	implicit queue.Of[*entry]
	counts   Counts
}

type entry struct {
	region  *region.Region // nil for an implicit one
	memory  []byte
	locals  []uint32 // for each rail; nil if the NICs have refused the memory
	set     Set
	element queue.Entry[*entry]

	// A handle keeps an entry from being evicted, but not from being removed when its region closes. That waits only for
	// the guard, which is held while a NIC uses the memory.
	handles atomic.Int32
	guard   guard.Guard
}

// NewCache returns a cache with no NICs yet. It must be closed.
func NewCache(bounds Bounds, logger *slog.Logger) *Cache {
	c := &Cache{bounds: bounds, logger: logger, byRegion: make(map[*region.Region]*entry)}
	c.stop = region.AddCloseListener(c)
	return c
}

// AddRail returns the cache's number for a NIC. It comes before anything is registered.
func (c *Cache) AddRail(device nic.Device) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.rails, device) {
		c.rails = append(c.rails, device)
	}
	return slices.Index(c.rails, device)
}

// Counts returns the totals so far.
func (c *Cache) Counts() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts
}

// find returns nil if the region has closed, or if there is no room for it.
func (c *Cache) find(r *region.Region) (*entry, error) {
	if r.Size == 0 || r.Size > c.bounds.Bytes || !r.Guard.Acquire() {
		return nil, nil
	}
	defer r.Guard.Release()
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.byRegion[r]
	switch {
	case e != nil:
		c.counts.Hits++
		e.element.Leave()
	case c.closed || !c.makeRoom(r.Size):
		return nil, nil
	default:
		e = &entry{region: r, memory: r.Memory}
		if err := c.register(e); err != nil {
			return nil, err
		}
		c.counts.Misses++
		c.byRegion[r], c.bytes = e, c.bytes+r.Size
	}
	c.byAge.Push(&e.element, e)
	e.handles.Add(1)
	return e, nil
}

func (c *Cache) registerOnce(memory []byte) (*entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, nil
	}
	e := &entry{memory: memory}
	if err := c.register(e); err != nil || e.locals == nil {
		return nil, err
	}
	c.counts.Implicit++
	c.implicit.Push(&e.element, e)
	return e, nil
}

// register fails only at the locked-memory limit, and then only with nothing left to evict.
func (c *Cache) register(e *entry) error {
	// NICs only read it. But without write access, some kernels register a page that a later write replaces by a copy.
	memory, access := nic.Memory{Address: hostmem.Address(e.memory), Size: int64(len(e.memory))}, nic.LocalWrite
	for {
		set, err := c.rails.registerOnEach(memory, access)
		switch {
		case err == nil:
			e.set = set
			for _, r := range set {
				e.locals = append(e.locals, r.Local())
			}
			return nil
		case !errors.Is(err, errs.ErrLimit):
			if e.region != nil {
				c.logger.Warn("a region could not be registered, so a group will copy it through the ring", "bytes", memory.Size, "reason", err)
			}
			return nil
		case !c.evict():
			return err
		}
	}
}

func (c *Cache) makeRoom(size int64) bool {
	for len(c.byRegion) >= c.bounds.Entries || c.bytes+size > c.bounds.Bytes {
		if !c.evict() {
			return false
		}
	}
	return true
}

// evict reports whether there was an entry that is not in use.
func (c *Cache) evict() bool {
	for at := c.byAge.First(); at != nil; at = at.Next() {
		if at.Value.handles.Load() == 0 {
			c.counts.Evictions++
			c.remove(at.Value)
			return true
		}
	}
	return false
}

// remove deregisters an entry that no NIC is using, unless that has been done.
func (c *Cache) remove(e *entry) {
	if !e.element.Queued() {
		return
	}
	e.guard.StartClose()
	e.element.Leave()
	if e.region != nil {
		delete(c.byRegion, e.region)
		c.bytes -= e.region.Size
	}
	if err := e.set.Close(); err != nil {
		c.logger.Error("memory could not be deregistered", "bytes", len(e.memory), "cause", err)
	}
}

// Forget implements [region.CloseListener].
func (c *Cache) Forget(r *region.Region) {
	c.mu.Lock()
	e := c.byRegion[r]
	c.mu.Unlock()
	if e != nil {
		e.guard.Close()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.remove(e)
	}
}

// Close deregisters everything, even what has handles. No NIC may be using any of it.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, entries := range []*queue.Of[*entry]{&c.byAge, &c.implicit} {
		for entries.First() != nil {
			c.remove(entries.First().Value)
		}
	}
	c.stop()
}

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
