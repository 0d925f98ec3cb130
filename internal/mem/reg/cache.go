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

// A Cache pins the regions of any agent of this process on cards that are not that agent's. It keeps each until it
// needs the room or the region closes. It cannot tell when other memory is freed, so it keeps none of that.
type Cache struct {
	bounds Bounds
	logger *slog.Logger
	stop   func()

	mu       sync.Mutex // held while pinning
	rails    Rails
	closed   bool
	byRegion map[*region.Region]*entry
	byAge    queue.Of[*entry] // of those, from the least recently used
	bytes    int64            // of those
	implicit queue.Of[*entry]
	counts   Counts
}

type entry struct {
	region *region.Region // nil for an implicit one
	memory []byte
	locals []uint32 // for each rail; nil if the cards have refused the memory
	set    Set
	place  queue.Entry[*entry]

	// A lease keeps an entry from being evicted, but not from going with its region. That waits only for the
	// guard, which is held while a card has any of the memory.
	leases atomic.Int32
	guard  guard.Guard
}

// NewCache returns a cache with no cards yet. It must be closed.
func NewCache(bounds Bounds, logger *slog.Logger) *Cache {
	c := &Cache{bounds: bounds, logger: logger, byRegion: make(map[*region.Region]*entry)}
	c.stop = region.AddCloseListener(c)
	return c
}

// AddRail returns the cache's number for a card. It comes before anything is pinned.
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
		e.place.Leave()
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
	c.byAge.Push(&e.place, e)
	e.leases.Add(1)
	return e, nil
}

func (c *Cache) pinOnce(memory []byte) (*entry, error) {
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
	c.implicit.Push(&e.place, e)
	return e, nil
}

// register fails only at the locked-memory limit, and then only with nothing left to evict.
func (c *Cache) register(e *entry) error {
	// Cards only read it. But some kernels pin a page that has yet to be written, and not the copy that then is.
	memory, access := nic.Memory{Address: hostmem.Address(e.memory), Size: int64(len(e.memory))}, nic.LocalWrite
	for {
		pinned, set, err := c.rails.Register(memory, access)
		switch {
		case err == nil:
			e.locals, e.set = pinned.Local, set
			return nil
		case !errors.Is(err, errs.ErrLimit):
			if e.region != nil {
				c.logger.Warn("a group will stage a region", "bytes", memory.Size, "reason", err)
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
		if at.Value.leases.Load() == 0 {
			c.counts.Evictions++
			c.remove(at.Value)
			return true
		}
	}
	return false
}

// remove unpins an entry that no card is using, unless that has been done.
func (c *Cache) remove(e *entry) {
	if !e.place.Queued() {
		return
	}
	e.guard.StartClose()
	e.place.Leave()
	if e.region != nil {
		delete(c.byRegion, e.region)
		c.bytes -= e.region.Size
	}
	if err := e.set.Close(); err != nil {
		c.logger.Error("memory could not be unpinned", "bytes", len(e.memory), "cause", err)
	}
}

// Forget implements [region.Keeper].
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

// Close unpins everything, leased or not. No card may be using any of it.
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
