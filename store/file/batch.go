package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/base/guard"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/driver/uring"
	"github.com/ferry-xfer/ferry/store"
)

// maxCall is the most bytes in one call, so that the parts of a long piece are in flight together.
const maxCall = 1 << 20

// activeBatches has a value for each batch in progress. Each blocks a thread and may hold a ring, so any number of
// copies must not become as many batches.
var activeBatches = make(chan struct{}, 128)

// A batch turns pieces into calls, and makes them.
type batch struct {
	write  bool
	guards guard.Set
	memory [][]byte // what the vectors are cut from
	ops    []uring.Op
	calls  []call // one for each of ops
	bounce
}

// A call is the progress of one op.
type call struct {
	file *handle
	need int // a read for a bounce buffer may ask for more
	done int
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// Move reads or writes pieces of any files.
func (h *handle) Move(write bool, pieces []store.Piece) error {
	b := batches.Get().(*batch)
	defer batches.Put(b)
	b.write, b.guards = write, b.guards[:0]
	for i, p := range pieces {
		file, ok := p.Batcher.(*handle)
		if !ok { // a wrapper has passed it on
			file, pieces[i].Batcher = h, h
		}
		if err := file.check(write); err != nil {
			return b.failed(file, err)
		}
		b.guards.Add(&file.guard)
	}
	activeBatches <- struct{}{}
	defer func() { <-activeBatches }()
	if !b.guards.Acquire() {
		return errFileClosed
	}
	defer b.guards.Release()
	defer b.reset()
	return b.move(pieces)
}

func (h *handle) check(write bool) error {
	switch {
	case h.guard.Closing():
		return errFileClosed
	case write && !h.writable:
		return errs.New(errs.ErrDenied, "it was opened without Options.Write")
	case !write && !h.readable:
		return store.ErrWriteOnly
	}
	return nil
}

// moveOne makes one call after another, so that it knows how much of p has been moved.
func (h *handle) moveOne(write bool, p []byte, off int64) (done int, err error) {
	if off < 0 || off > math.MaxInt64-int64(len(p)) {
		return 0, h.failed("seek in", errs.New(errs.ErrRange, "%d bytes at offset %d", len(p), off))
	}
	for done < len(p) {
		at := off + int64(done)
		n := min(len(p)-done, toBoundary(at))
		if err := h.Move(write, []store.Piece{{Batcher: h, Offset: at, Memory: p[done : done+n]}}); err != nil {
			if eof := new(eofError); errors.As(err, &eof) {
				done += int(max(eof.at-at, 0))
			}
			return done, err
		}
		done += n
	}
	return done, nil
}

// toBoundary returns how much a call at off may hold. Calls end on round offsets, so that only the ends
// of a long piece can be unaligned.
func toBoundary(off int64) int { return maxCall - int(off%maxCall) }

// move joins pieces that adjoin in a file, and cuts those that are long.
func (b *batch) move(pieces []store.Piece) error {
	// Growing these a piece at a time would cost a tenth of the I/O, whenever the pool has been emptied.
	b.memory, b.ops, b.calls = slices.Grow(b.memory, len(pieces)), slices.Grow(b.ops, len(pieces)), slices.Grow(b.calls, len(pieces))
	var file *handle
	var off int64
	var first, size int // of the call that is being gathered
	for _, p := range pieces {
		for h := p.Batcher.(*handle); len(p.Memory) > 0; {
			if h != file || p.Offset != off+int64(size) || size == toBoundary(off) || len(b.memory)-first == uring.MaxVector {
				if err := b.plan(file, off, b.memory[first:], size); err != nil {
					return err
				}
				file, off, first, size = h, p.Offset, len(b.memory), 0
			}
			n := min(len(p.Memory), toBoundary(off)-size)
			b.memory = append(b.memory, p.Memory[:n])
			p.Memory, p.Offset, size = p.Memory[n:], p.Offset+int64(n), size+n
		}
	}
	if err := b.plan(file, off, b.memory[first:], size); err != nil {
		return err
	}
	return b.flush()
}

func (b *batch) plan(h *handle, off int64, vector [][]byte, size int) error {
	switch {
	case size == 0:
	case h.direct == nil:
		b.add(h, h.fd, off, vector, size)
	case h.direct.takes(b.write, off, vector, size):
		b.add(h, h.direct.fd, off, vector, size)
	default:
		return b.planBounced(h, off, vector, size)
	}
	return nil
}

func (b *batch) add(h *handle, fd int, off int64, vector [][]byte, need int) {
	b.ops = append(b.ops, uring.Op{FD: fd, Off: off, Vector: vector})
	b.calls = append(b.calls, call{file: h, need: need})
}

// flush makes the calls that have been planned.
func (b *batch) flush() (err error) {
	if b.submit() {
		for i := 0; i < len(b.ops) && err == nil; i++ {
			err = b.finish(i)
		}
	} else {
		err = inThreads(context.Background(), len(b.ops), b.finish)
	}
	err = cmp.Or(err, b.deliver())
	b.resetCalls()
	return err
}

// submit gives the ops to a ring. It returns false if threads must make the calls instead.
func (b *batch) submit() bool {
	if len(b.ops) <= 1 { // which a ring would only delay
		return true
	}
	for _, c := range b.calls {
		if c.file.noRing {
			return false
		}
	}
	err := uring.Do(b.write, b.ops)
	for i := 0; i < len(b.calls) && err != nil; i++ {
		b.calls[i].file.recordRingFailure(err)
	}
	return err == nil
}

// finish does what is left of a call. That tells a short count from the end of a file or a full disk, and
// a file's error from a ring's.
func (b *batch) finish(i int) error {
	op, c := &b.ops[i], &b.calls[i]
	h, fd, n := c.file, op.FD, max(op.Result, 0)
	for c.done = n; c.done < c.need; c.done += n {
		if n > 0 {
			fd, op.Vector = h.fd, memcopy.Advance(op.Vector, n) // the rest need not be aligned
		}
		var err error
		n, err = b.plainCall(fd, op.Vector, op.Off+int64(c.done))
		if err == nil && n == 0 && b.write {
			err = io.ErrShortWrite
		}
		switch {
		case errors.Is(err, unix.EINVAL) && fd != h.fd:
			h.recordNoDirect(err)
			fd, n = h.fd, 0
		case err != nil:
			return b.failed(h, fmt.Errorf("%d bytes at offset %d, %d done: %w", c.need, op.Off, c.done, err))
		case n == 0:
			return b.failed(h, errs.New(errs.ErrRange, "%w", &eofError{op.Off + int64(c.done), op.Off + int64(c.need)}))
		}
	}
	if errno := syscall.Errno(-op.Result); op.Result < 0 && errno != unix.EINTR {
		h.recordRingFailure(errno)
	}
	return nil
}

func (b *batch) plainCall(fd int, vector [][]byte, off int64) (int, error) {
	return ignoringEINTR(func() (int, error) {
		if b.write {
			return unix.Pwritev(fd, vector, off)
		}
		return unix.Preadv(fd, vector, off)
	})
}

// An eofError says that a read has met the end of its file.
type eofError struct{ at, wanted int64 }

func (e *eofError) Error() string {
	return fmt.Sprintf("it has no bytes from offset %d on, and the read goes to %d; it may have been truncated", e.at, e.wanted)
}

func (b *batch) failed(h *handle, err error) error {
	if b.write {
		return h.failed("write", err)
	}
	return h.failed("read", err)
}

func (b *batch) resetCalls() {
	clear(b.ops)
	clear(b.calls)
	b.ops, b.calls = b.ops[:0], b.calls[:0]
}

// reset keeps the pool from keeping the user's memory alive.
func (b *batch) reset() {
	clear(b.memory)
	b.memory = b.memory[:0]
}
