package region

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
)

// The process's open host regions, by address. They are what Ferry knows of the lifetime of a plain slice.
var (
	mapped     table // those whose memory is unmapped when they close
	registered table // those of the user's memory, which may overlap
)

type table struct {
	any     atomic.Bool
	mu      sync.RWMutex
	regions index
	longest uintptr // no region is longer
}

// ListMapped lets Containing and Covering find r. Call unlist once its guard has closed, and before its memory is
// unmapped.
func ListMapped(r *Region) (unlist func()) { return mapped.list(r) }

// ListRegistered is ListMapped for memory that outlives its region. Only Covering finds it.
func ListRegistered(r *Region) (unlist func()) { return registered.list(r) }

func (t *table) list(r *Region) (unlist func()) {
	if r.Size == 0 {
		return func() {}
	}
	m := mapping{hostmem.Address(r.Memory), r.Serial, r}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.regions.add(m)
	t.longest = max(t.longest, uintptr(r.Size))
	t.any.Store(true)
	return func() {
		t.remove(m)
		for _, k := range closeListeners.all() {
			k.Forget(r)
		}
	}
}

func (t *table) remove(m mapping) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.regions.remove(m)
	if len(t.regions.leaves) == 0 {
		t.longest = 0
		t.any.Store(false)
	}
}

// Containing returns the mapped region that memory is a part of, or nil.
func Containing(memory []byte) *Region {
	if len(memory) == 0 || !mapped.any.Load() {
		return nil
	}
	address := hostmem.Address(memory)
	mapped.mu.RLock()
	defer mapped.mu.RUnlock()
	for m := range mapped.regions.backFrom(address) {
		if address-m.start < uintptr(m.region.Size) {
			return m.region
		}
		break // they do not overlap
	}
	return nil
}

// Covering returns a region that holds all of memory, or nil. A mapped one comes first, since it decides how long
// the memory lasts.
func Covering(memory []byte) *Region {
	if r := Containing(memory); r != nil {
		return r
	}
	start := hostmem.Address(memory)
	end := start + uintptr(len(memory))
	registered.mu.RLock()
	defer registered.mu.RUnlock()
	for m := range registered.regions.backFrom(start) {
		if end-m.start > registered.longest {
			break
		}
		if end-m.start <= uintptr(m.region.Size) && !m.region.Guard.Closing() {
			return m.region
		}
	}
	return nil
}

// A CloseListener keeps something of listed regions beyond the use of their guards, as a cache of registrations does.
type CloseListener interface {
	// Forget is called for every region as it is unlisted.
	Forget(*Region)
}

var closeListeners listenerSet

type listenerSet struct {
	mu  sync.Mutex
	set map[CloseListener]struct{}
}

func (s *listenerSet) all() []CloseListener {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.set) == 0 { // as is usual, and collecting would allocate
		return nil
	}
	return slices.Collect(maps.Keys(s.set))
}

// AddCloseListener has k told of the regions that close until remove is called, and perhaps just after.
func AddCloseListener(k CloseListener) (remove func()) {
	closeListeners.mu.Lock()
	defer closeListeners.mu.Unlock()
	if closeListeners.set == nil {
		closeListeners.set = make(map[CloseListener]struct{})
	}
	closeListeners.set[k] = struct{}{}
	return func() {
		closeListeners.mu.Lock()
		defer closeListeners.mu.Unlock()
		delete(closeListeners.set, k)
	}
}
