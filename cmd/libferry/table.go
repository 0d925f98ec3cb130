//go:build cgo

package main

import (
	"fmt"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// A handle holds, from the top, the type of its object, the generation of its slot and that slot's number. There are too
// few types to reach the top two bits, which [cached] uses.
const (
	slotBits       = 28
	generationBits = 28
)

// An object is what a handle stands for.
type object interface {
	// typeName names the type, for errors. It is called on nil.
	typeName() string
	// Close may be called again, and at the same time. Every call returns only once the object is closed.
	Close() error
}

// A table gives out handles, and never the same one twice.
type table struct {
	mu        sync.RWMutex
	slots     []slot
	free      []uint64 // the latest handles of the empty slots
	typeNames []string // a type's number is its index here, from 1
}

type slot struct {
	handle uint64
	object object
}

var handles table

func split(handle uint64) (kind, generation, index uint64) {
	return handle >> (slotBits + generationBits), handle >> slotBits & (1<<generationBits - 1), handle & (1<<slotBits - 1)
}

func (t *table) add(o object) (uint64, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	generation, index := uint64(0), uint64(len(t.slots))
	switch last := len(t.free) - 1; {
	case last >= 0:
		_, generation, index = split(t.free[last])
		t.free = t.free[:last]
	case index == 1<<slotBits:
		return 0, fmt.Errorf("ferry: %w: %d handles are open", errs.ErrLimit, index)
	default:
		t.slots = append(t.slots, slot{})
	}
	kind := slices.Index(t.typeNames, o.typeName())
	if kind < 0 {
		kind, t.typeNames = len(t.typeNames), append(t.typeNames, o.typeName())
	}
	handle := (uint64(kind+1)<<generationBits|(generation+1))<<slotBits | index
	t.slots[index] = slot{handle, o}
	return handle, nil
}

func (t *table) find(handle uint64) (object, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	kind, _, index := split(handle)
	switch {
	case kind == 0 || kind > uint64(len(t.typeNames)) || index >= uint64(len(t.slots)):
		return nil, fmt.Errorf("ferry: %w: %#x is not a handle", errBadHandle, handle)
	case t.slots[index].handle != handle:
		return nil, fmt.Errorf("ferry: %w: the %s has been closed", errBadHandle, t.typeNames[kind-1])
	}
	return t.slots[index].object, nil
}

// remove does nothing to a handle that is gone. A slot that has used up its generations stays empty.
func (t *table) remove(handle uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, generation, index := split(handle)
	if t.slots[index].handle != handle {
		return
	}
	t.slots[index] = (slot{})
	if generation < 1<<generationBits-1 {
		t.free = append(t.free, handle)
	}
}
