package nic

import (
	"iter"
	"sync"
	"sync/atomic"
)

// Locals gives out local keys, for a library that names a registration by a pointer. Finding one takes no lock. No key is zero.
type Locals[R any] struct {
	entries atomic.Pointer[[]atomic.Pointer[R]]

	mu   sync.Mutex
	free []uint32
}

func (t *Locals[R]) slots() []atomic.Pointer[R] {
	if entries := t.entries.Load(); entries != nil {
		return *entries
	}
	return nil
}

// Find returns nil if the key is not in use.
func (t *Locals[R]) Find(local uint32) *R {
	if entries := t.slots(); int(local) < len(entries) {
		return entries[local].Load()
	}
	return nil
}

// All yields each registration.
func (t *Locals[R]) All() iter.Seq[*R] {
	return func(yield func(*R) bool) {
		for local := range len(t.slots()) {
			if r := t.Find(uint32(local)); r != nil && !yield(r) {
				return
			}
		}
	}
}

// Add returns the registration's key.
func (t *Locals[R]) Add(r *R) (local uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.free) == 0 {
		t.grow()
	}
	local, t.free = t.free[len(t.free)-1], t.free[:len(t.free)-1]
	t.slots()[local].Store(r)
	return local
}

func (t *Locals[R]) grow() {
	old := t.slots()
	entries := make([]atomic.Pointer[R], max(2*len(old), 16))
	for i := range old {
		entries[i].Store(old[i].Load())
	}
	for i := len(entries) - 1; i >= max(len(old), 1); i-- {
		t.free = append(t.free, uint32(i))
	}
	t.entries.Store(&entries)
}

// Remove frees a key for another registration.
func (t *Locals[R]) Remove(local uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.slots()[local].Store(nil)
	t.free = append(t.free, local)
}
