package tagged

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/store"
)

const windowSize = int64(len(staging.Buffer{}))

// A stage joins a list with stores in it to a route, one window at a time. Stores may block, so a worker
// calls them, under a hold.
type stage struct {
	stored               bool
	staged               *staging.Buffer
	loadedFrom, loadedTo int64 // the part of a send that is in the window
	loading              context.Context
	stopLoading          context.CancelFunc
}

func (op *Op) window() *staging.Buffer {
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

// place returns the host memory that the next bytes of a large message leave or land in, and where.
func (op *Op) place() (b Buffer, off int64) {
	if !op.stored {
		return op.Buffer, op.moved
	}
	off = op.moved % windowSize
	size := min(windowSize, op.result.Size-(op.moved-off))
	return unguarded(op.window()[:size]), off
}

// load reads the window that has the next bytes of a send.
func (op *Op) load() {
	window, off := op.place()
	start := op.moved - off
	from := op.Buffer.Range(start, window.size)
	if op.stopLoading == nil {
		op.loading, op.stopLoading = context.WithCancel(store.WithSnapshot(op.ctx))
	}
	ctx := op.loading
	op.onWorker(func() error { return from.Load(ctx, window.memory) }, func() {
		op.loadedFrom, op.loadedTo = start, start+window.size
		op.proceed()
	})
}

// save writes the window that a receive has just filled.
func (op *Op) save() {
	size := (op.moved-1)%windowSize + 1
	into, window := op.Buffer.Range(op.moved-size, size), op.staged[:size]
	op.onWorker(func() error { return into.Save(window) }, op.askForMore)
}

// onWorker calls then under the lock, if the work has succeeded and the run goes on.
func (op *Op) onWorker(work func() error, then func()) {
	o := op.box.office
	op.holds++
	go func() {
		err := work()
		o.mu.Lock()
		defer o.unlock()
		op.endIfCancelled()
		if op.letGo(err) {
			then()
		}
	}()
}

// Load copies the whole buffer into memory, and may block.
func (b *Buffer) Load(ctx context.Context, into []byte) error {
	if b.list == nil {
		return b.lend(func() { copy(into, b.memory) })
	}
	var v view.View
	v.Cover(b.list, b.off, b.size)
	return v.Load(ctx, [][]byte{into}, view.ErrRegionClosed)
}

// Save is the reverse of Load.
func (b *Buffer) Save(from []byte) error {
	if b.list == nil {
		return b.lend(func() { copy(b.memory, from) })
	}
	var v view.View
	v.Cover(b.list, b.off, b.size)
	return v.Save([][]byte{from}, view.ErrRegionClosed)
}

func (b *Buffer) lend(use func()) error {
	if b.guard != nil {
		if !b.guard.Acquire() {
			return view.ErrRegionClosed
		}
		defer b.guard.Release()
	}
	return memcopy.Catch(use)
}
