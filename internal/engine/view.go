package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/ferry-xfer/ferry/internal/guard"
	"github.com/ferry-xfer/ferry/internal/list"
	"github.com/ferry-xfer/ferry/internal/staging"
)

// A view is where one chunk lies, and the guards under which it may be touched. All access to a
// user's memory or store goes through one.
type view struct {
	extents []list.Extent
	guards  guard.Set
	pieces  [][]byte
}

var views = sync.Pool{New: func() any { return new(view) }}

func (v *view) reset() { v.extents, v.guards = v.extents[:0], v.guards[:0] }

// cover points the view at n bytes of a list, under the guards of its regions.
func (v *view) cover(l *list.List, off, n int64) {
	v.reset()
	v.extents = l.AppendExtents(v.extents, off, n)
	for i := range v.extents {
		v.guards.Add(&v.extents[i].Region.Guard)
	}
}

// acquire returns the view's host memory, which may be used until release.
func (v *view) acquire() (pieces [][]byte, ok bool) {
	if !v.guards.Acquire() {
		return nil, false
	}
	pieces = slices.Grow(v.pieces[:0], len(v.extents))
	for _, e := range v.extents {
		pieces = append(pieces, e.Region.Memory[e.Off:e.Off+e.Len])
	}
	v.pieces = pieces
	return pieces, true
}

func (v *view) release() {
	clear(v.pieces)
	v.guards.Release()
}

// advance drops the first n bytes, which must leave some.
func (v *view) advance(n int64) {
	done := 0
	for ; n >= v.extents[done].Len; done++ {
		n -= v.extents[done].Len
	}
	v.extents = append(v.extents[:0], v.extents[done:]...)
	v.extents[0].Off += n
	v.extents[0].Len -= n
}

// take moves the view's contents to a new one, for a worker to keep.
func (v *view) take() *view {
	taken := *v
	*v = view{}
	return &taken
}

// lend calls use with the view's host memory.
func (v *view) lend(use func([][]byte) error) error {
	memory, ok := v.acquire()
	if !ok {
		return errRegionClosed
	}
	defer v.release()
	return use(memory)
}

// load copies the view into memory, and save copies memory into the view. They reach stores too, and so
// may block. Both return barred if a guard is.
func (v *view) load(ctx context.Context, into [][]byte, barred error) error {
	if !v.guards.Acquire() {
		return barred
	}
	defer v.guards.Release()
	if slices.ContainsFunc(v.extents, func(e list.Extent) bool { return e.Region.Object != nil }) {
		var stop func()
		ctx, stop = v.guards.Watch(ctx, barred)
		defer stop()
	}
	return staging.Load(ctx, into, v.extents)
}

func (v *view) save(from [][]byte, barred error) error {
	if !v.guards.Acquire() {
		return barred
	}
	defer v.guards.Release()
	return staging.Save(v.extents, from)
}
