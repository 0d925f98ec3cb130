// Package view is the one way to a user's memory or store: a chunk at a time, under its guards.
package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
)

// ErrRegionClosed is why a view of a list cannot be touched.
var ErrRegionClosed = errs.New(errs.ErrClosed, "a region has been closed")

// A RegionFault is a [memcopy.Fault] in a region of the given size. It has no address, since peers hear of it.
type RegionFault struct{ Offset, Size int64 }

func (f *RegionFault) Error() string {
	return fmt.Sprintf("the memory at offset %d of a region of %d bytes has faulted: %s", f.Offset, f.Size, memcopy.FaultCauses)
}

func (*RegionFault) Unwrap() error { return errs.Permanent(syscall.EFAULT) }

// A View is where one chunk lies, and the guards under which it may be touched.
type View struct {
	Extents []list.Extent
	Guards  guard.Set
	pieces  [][]byte
}

// Reset empties the view.
func (v *View) Reset() { v.Extents, v.Guards = v.Extents[:0], v.Guards[:0] }

// Cover points the view at n bytes of a list, under the guards of its regions.
func (v *View) Cover(l *list.List, off, n int64) {
	v.Reset()
	v.Extents = l.AppendExtents(v.Extents, off, n)
	var last *region.Region
	for _, e := range v.Extents {
		if e.Region != last {
			v.Guards, last = append(v.Guards, &e.Region.Guard), e.Region
		}
	}
}

// CheckConditions returns the first error of [region.Region.CheckConditions] among the view's regions.
func (v *View) CheckConditions() error {
	var last *region.Region
	for _, e := range v.Extents {
		if e.Region != last {
			if err := e.Region.CheckConditions(); err != nil {
				return err
			}
			last = e.Region
		}
	}
	return nil
}

// Acquire returns the view's host memory, which may be used until Release.
func (v *View) Acquire() (pieces [][]byte, ok bool) {
	if !v.Guards.Acquire() {
		return nil, false
	}
	pieces = slices.Grow(v.pieces[:0], len(v.Extents))
	for _, e := range v.Extents {
		pieces = append(pieces, e.Region.Memory[e.Off:e.Off+e.Len])
	}
	v.pieces = pieces
	return pieces, true
}

// Release follows a successful Acquire.
func (v *View) Release() {
	clear(v.pieces)
	v.Guards.Release()
}

// LocateFault says where in the view's regions err has happened, if it is a fault in one. The caller holds the guards.
func (v *View) LocateFault(err error) error {
	if err == nil {
		return nil
	}
	if fault, ok := errors.AsType[*memcopy.Fault](err); ok {
		for _, e := range v.Extents {
			if off := fault.Address - hostmem.Address(e.Region.Memory); off < uintptr(len(e.Region.Memory)) {
				return &RegionFault{Offset: int64(off), Size: e.Region.Size}
			}
		}
	}
	return err
}

// Advance drops the first n bytes, which must leave some.
func (v *View) Advance(n int64) {
	done := 0
	for ; n >= v.Extents[done].Len; done++ {
		n -= v.Extents[done].Len
	}
	v.Extents = append(v.Extents[:0], v.Extents[done:]...)
	v.Extents[0].Off += n
	v.Extents[0].Len -= n
}

// Take moves the view's contents to a new one, for a worker to keep.
func (v *View) Take() *View {
	taken := *v
	*v = View{}
	return &taken
}

// WithMemory calls use with the view's host memory.
func (v *View) WithMemory(use func([][]byte) error) error {
	memory, ok := v.Acquire()
	if !ok {
		return ErrRegionClosed
	}
	defer v.Release()
	return v.LocateFault(use(memory))
}

// Load copies the view into memory. It reaches stores too, and so may block. It returns errClosing if a guard is closing.
func (v *View) Load(ctx context.Context, into [][]byte, errClosing error) error {
	if !v.Guards.Acquire() {
		return errClosing
	}
	defer v.Guards.Release()
	if slices.ContainsFunc(v.Extents, func(e list.Extent) bool { return e.Region.Object != nil }) {
		var stop func()
		ctx, stop = v.Guards.Watch(ctx, errClosing)
		defer stop()
	}
	return v.LocateFault(staging.Load(ctx, into, v.Extents))
}

// Save is the reverse of Load.
func (v *View) Save(from [][]byte, errClosing error) error {
	if !v.Guards.Acquire() {
		return errClosing
	}
	defer v.Guards.Release()
	return v.LocateFault(staging.Save(v.Extents, from))
}
