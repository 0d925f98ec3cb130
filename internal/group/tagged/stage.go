package tagged

import (
	"context"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/mem/staging"
	"github.com/ferry-xfer/ferry/internal/mem/view"
	"github.com/ferry-xfer/ferry/store"
)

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
