package region

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/hostmem"
)

// mapped is the process's registration cache: the regions whose memory is unmapped when they close, by
// address. It lets a plain slice of one be used under that region's guard.
var mapped struct {
	any     atomic.Bool
	mu      sync.RWMutex
	regions []mapping
}

type mapping struct {
	start  uintptr
	region *Region
}

func findMapping(address uintptr) (int, bool) {
	return slices.BinarySearchFunc(mapped.regions, address, func(m mapping, a uintptr) int { return cmp.Compare(m.start, a) })
}

// ListMapped lets Containing find r. Call unlist before its memory is unmapped.
func ListMapped(r *Region) (unlist func()) {
	if r.Size == 0 {
		return func() {}
	}
	start := hostmem.Address(r.Memory)
	mapped.mu.Lock()
	defer mapped.mu.Unlock()
	at, _ := findMapping(start)
	mapped.regions = slices.Insert(mapped.regions, at, mapping{start, r})
	mapped.any.Store(true)
	return func() {
		mapped.mu.Lock()
		defer mapped.mu.Unlock()
		at, _ := findMapping(start)
		mapped.regions = slices.Delete(mapped.regions, at, at+1)
		mapped.any.Store(len(mapped.regions) > 0)
	}
}

// Containing returns the listed region that memory is a part of, or nil.
func Containing(memory []byte) *Region {
	if len(memory) == 0 || !mapped.any.Load() {
		return nil
	}
	address := hostmem.Address(memory)
	mapped.mu.RLock()
	defer mapped.mu.RUnlock()
	at, exact := findMapping(address)
	if !exact {
		at--
	}
	if at < 0 || address-mapped.regions[at].start >= uintptr(mapped.regions[at].region.Size) {
		return nil
	}
	return mapped.regions[at].region
}
