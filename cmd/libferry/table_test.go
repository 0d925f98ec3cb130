//go:build cgo

package main

import (
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAStaleHandleNeverReachesItsSlotsNextObject(t *testing.T) {
	var handles table
	stale := Must(handles.add(new(list)))
	handles.remove(stale)
	next := new(list)
	fresh := Must(handles.add(next))
	handles.remove(stale)

	WantError(t, ErrOf(handles.find(stale)), errBadHandle, "the list has been closed")
	if len(handles.slots) != 1 || Must(handles.find(fresh)) != next {
		t.Errorf("%#x has not taken over the slot of %#x", fresh, stale)
	}
	for bit := range 64 {
		WantError(t, ErrOf(handles.find(fresh^1<<bit)), errBadHandle)
	}
}

func TestASlotGoesOutOfUseBeforeItsGenerationWraps(t *testing.T) {
	handles := table{slots: make([]slot, 1), free: []uint64{(1<<generationBits - 2) << slotBits}}
	last := Must(handles.add(new(list)))
	handles.remove(last)
	if _, generation, index := split(Must(handles.add(new(list)))); generation != 1 || index != 1 {
		t.Errorf("after %#x came generation %d of slot %d", last, generation, index)
	}
}
