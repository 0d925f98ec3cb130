package tagged

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/list"
	"github.com/ferry-xfer/ferry/internal/mem/region"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/internal/wire"
	"github.com/ferry-xfer/ferry/store"
)

// A Buffer is where a message lies: plain memory, or a range of a list. The
// zero value is empty.
type Buffer struct {
	memory []byte
	guard  *guard.Guard // of the region that would unmap memory

	list      *list.List
	off, size int64
}

// OfMemory returns a buffer of memory. If that is part of an allocated region, it is used under its guard.
func OfMemory(memory []byte) Buffer {
	b := unguarded(memory)
	if r := region.Containing(memory); r != nil {
		b.guard = &r.Guard
	}
	return b
}

func unguarded(memory []byte) Buffer { return Buffer{memory: memory, size: int64(len(memory))} }

// OfList returns a buffer of a whole list, which Check must pass before it is used.
func OfList(pieces *list.List) Buffer { return Buffer{list: pieces, size: pieces.Size()} }

// Guard keeps the regions of plain slices from being unmapped until release.
// The context that it returns ends if one starts closing, and its cause says
// so.
func Guard(ctx context.Context, a, b []byte) (_ context.Context, release func(), err error) {
	var guards guard.Set
	for _, memory := range [...][]byte{a, b} {
		if r := region.Containing(memory); r != nil {
			guards.Add(&r.Guard)
		}
	}
	if guards == nil {
		return ctx, func() {}, nil
	}
	return acquireGuards(ctx, guards)
}

func acquireGuards(ctx context.Context, guards guard.Set) (_ context.Context, release func(), err error) {
	if !guards.Acquire() {
		return nil, nil, view.ErrRegionClosed
	}
	ctx, stop := guards.Watch(ctx, view.ErrRegionClosed)
	return ctx, func() {
		stop()
		guards.Release()
	}, nil
}

// Size returns the number of bytes.
func (b *Buffer) Size() int64 { return b.size }

// Range returns n bytes at off, which must lie in the buffer.
func (b Buffer) Range(off, n int64) Buffer {
	if b.list == nil {
		b.memory = b.memory[off:][:n]
	}
	b.off, b.size = b.off+off, n
	return b
}

// Check returns why the buffer cannot be read, or written.
func (b *Buffer) Check(write bool) error {
	if b.list == nil {
		return nil
	}
	for _, r := range b.list.Regions() {
		switch {
		case r.Kind == region.Remote:
			return errs.New(errs.ErrRange, "the list has a peer's region, and a group takes only local ones")
		case write && !r.Writable:
			return errs.New(errs.ErrDenied, "the list has a region that cannot be written")
		case write && r.Object != nil:
			return errs.New(errs.ErrRange, "the list has an object, which is written only whole, by a copy")
		}
	}
	return b.list.Err()
}

// isBare reports whether the buffer is plain memory that needs no guard.
func (b *Buffer) isBare() bool { return b.list == nil && b.guard == nil }

// IsOpen reports whether none of the buffer's regions has been closed.
func (b *Buffer) IsOpen() bool {
	_, open := b.inspect()
	return open
}

// inspect reports whether any of the buffer lies in a store, and whether all
// its regions are open.
func (b *Buffer) inspect() (stored, open bool) {
	if b.list == nil {
		return false, b.guard == nil || !b.guard.Closing()
	}
	open = true
	for _, r := range b.list.Regions() {
		stored, open = stored || r.Kind == region.Stored, open && !r.Guard.Closing()
	}
	return stored, open
}

// fit returns how many of n bytes at off lie in at most wire.MaxExtents
// extents.
func (b *Buffer) fit(off, n int64) int64 {
	if b.list == nil {
		return n
	}
	return b.list.Fit(b.off+off, n, wire.MaxExtents)
}

// A bufferView is a [view.View] that also covers plain slices, which have no
// region. It builds no extents for them, since small messages take that path.
type bufferView struct {
	view   view.View
	listed bool
	guard  *guard.Guard
	one    [1][]byte
}

// acquire returns n bytes at off, which may be used until release. It fails if a region has been closed.
func (v *bufferView) acquire(b *Buffer, off, n int64) (pieces [][]byte, ok bool) {
	v.listed = b.list != nil
	if v.listed {
		v.view.Cover(b.list, b.off+off, n)
		return v.view.Acquire()
	}
	if b.guard != nil && !b.guard.Acquire() {
		return nil, false
	}
	v.guard, v.one[0] = b.guard, b.memory[off:][:n]
	return v.one[:], true
}

// appendGuards adds the guards that have been acquired.
func (v *bufferView) appendGuards(guards guard.Set) guard.Set {
	if v.listed {
		return append(guards, v.view.Guards...)
	}
	if v.guard != nil {
		return append(guards, v.guard)
	}
	return guards
}

func (v *bufferView) release() {
	if v.listed {
		v.view.Release()
	} else if v.guard != nil {
		v.guard.Release()
	}
	v.guard, v.one[0] = nil, nil
}

const stagingSize = int64(len(staging.Buffer{}))

// A stage moves a list that has stores through a staging buffer. Stores may
// block, so a worker calls them, with a reference.
type stage struct {
	stored               bool
	staged               *staging.Buffer
	loadedFrom, loadedTo int64 // the part of a send that is in the staging buffer
	loading              context.Context
	stopLoading          context.CancelFunc
}

func (op *Op) stagingBuffer() *staging.Buffer {
	if op.staged == nil {
		op.staged = staging.Get()
	}
	return op.staged
}

func (op *Op) unstage() {
	if op.staged != nil {
		staging.Put(op.staged)
	}
	op.stage = stage{}
}

// hostBuffer returns the host memory for the next bytes of a rendezvous
// message, and their offset in it.
func (op *Op) hostBuffer() (b Buffer, off int64) {
	if !op.stored {
		return op.Buffer, op.moved
	}
	off = op.moved % stagingSize
	size := min(stagingSize, op.result.Size-(op.moved-off))
	return unguarded(op.stagingBuffer()[:size]), off
}

// load fills the staging buffer with the next bytes of a send.
func (op *Op) load() {
	staged, off := op.hostBuffer()
	start := op.moved - off
	from := op.Buffer.Range(start, staged.size)
	if op.stopLoading == nil {
		op.loading, op.stopLoading = context.WithCancel(store.WithSnapshot(op.ctx))
	}
	ctx := op.loading
	op.onWorker(func() error { return from.Load(ctx, staged.memory) }, func() {
		op.loadedFrom, op.loadedTo = start, start+staged.size
		op.proceed()
	})
}

// save writes out the staging buffer that a receive has just filled.
func (op *Op) save() {
	size := (op.moved-1)%stagingSize + 1
	into, staged := op.Buffer.Range(op.moved-size, size), op.staged[:size]
	op.onWorker(func() error { return into.Save(staged) }, op.sendCTS)
}

// onWorker runs work on a goroutine. It calls then under the lock, if the work
// has succeeded and the transfer goes on.
func (op *Op) onWorker(work func() error, then func()) {
	m := op.comm.matcher
	op.refs++
	go func() {
		err := work()
		m.mu.Lock()
		defer m.unlock()
		op.endIfCancelled()
		if op.unref(err) {
			then()
		}
	}()
}

// Load copies the whole buffer into memory, and may block.
func (b *Buffer) Load(ctx context.Context, into []byte) error {
	if b.list == nil {
		return b.withMemory(func() { copy(into, b.memory) })
	}
	var v view.View
	v.Cover(b.list, b.off, b.size)
	return v.Load(ctx, [][]byte{into}, view.ErrRegionClosed)
}

// Save is the reverse of Load.
func (b *Buffer) Save(from []byte) error {
	if b.list == nil {
		return b.withMemory(func() { copy(b.memory, from) })
	}
	var v view.View
	v.Cover(b.list, b.off, b.size)
	return v.Save([][]byte{from}, view.ErrRegionClosed)
}

func (b *Buffer) withMemory(use func()) error {
	if b.guard != nil {
		if !b.guard.Acquire() {
			return view.ErrRegionClosed
		}
		defer b.guard.Release()
	}
	return memcopy.Catch(use)
}
