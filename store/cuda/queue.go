package cuda

import (
	"time"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
)

const (
	tableSize = 8192 * cu.RowSize
	// rowBytes is the most that one warp copies, so that even a short table keeps many loads in flight.
	rowBytes = 8 << 10
	// engineFrom is the size from which a piece is worth a call of its own, to a copy engine.
	engineFrom = 1 << 20
	// spinFor is about what it costs to sleep in the driver and be woken.
	spinFor = 50 * time.Microsecond
)

// A queue gathers copies for one stream. Short ones become rows for the kernel, and cost no call.
type queue struct {
	cu.Current
	kernel  cu.Kernel
	stream  cu.Stream
	event   cu.Event
	busy    bool // the stream may have work
	peering bool // it holds its device's lock of that name
	// enginesOnly says that the kernel might wait behind one that waits for it: see ring.go.
	enginesOnly bool

	// latest is held back, since a lone copy is better left to an engine, which takes nothing from kernels.
	latest cu.Row
	table  []cu.Row
	bounce
}

// add takes a copy between addresses that the device reaches.
func (q *queue) add(dst, src cu.Address, n int64) error {
	err := q.pushLatest(false)
	q.latest = cu.Row{Dst: dst, Src: src, Size: n}
	return err
}

func (q *queue) pushLatest(alone bool) error {
	r := q.latest
	q.latest.Size = 0
	if r.Size >= engineFrom || ((alone || q.enginesOnly) && r.Size > 0) {
		q.busy = true
		return q.Copy(q.stream, r.Dst, r.Src, r.Size)
	}
	for off := int64(0); off < r.Size; off += rowBytes {
		if len(q.table) == cap(q.table) {
			if err := q.launchAndWait(); err != nil {
				return err
			}
		}
		q.table = append(q.table, cu.Row{Dst: r.Dst.Plus(off), Src: r.Src.Plus(off), Size: min(rowBytes, r.Size-off)})
	}
	return nil
}

// flush returns once every copy that has been added is done.
func (q *queue) flush() error {
	if err := q.pushLatest(len(q.table) == 0); err != nil {
		return err
	}
	if err := q.launchAndWait(); err != nil {
		return err
	}
	return q.copyOutAll()
}

// run empties the table and the stream.
func (q *queue) launchAndWait() error {
	if len(q.table) > 0 {
		q.busy = true
		if err := q.Launch(q.stream, q.kernel, q.table); err != nil {
			return err
		}
	}
	if q.busy {
		if err := q.await(); err != nil {
			return err
		}
	}
	q.table, q.busy = q.table[:0], false
	return nil
}

func (q *queue) await() error {
	for began := clock.Now(); clock.Now()-began < spinFor; {
		if idle, err := q.Idle(q.stream); idle || err != nil {
			return err
		}
	}
	if err := q.Record(q.event, q.stream); err != nil {
		return err
	}
	return q.SleepUntil(q.event)
}

// abandon follows a failure, which may have left earlier work running. If the wait for that fails too, the
// context has crashed, and runs nothing any more.
func (q *queue) abandon() {
	if q.busy {
		_ = q.Drain(q.stream)
	}
	q.table, q.busy, q.latest = q.table[:0], false, cu.Row{}
	q.reset()
}

const (
	bounceSize = 1 << 20
	// wideAccess is the alignment that the kernel's two sides must share for it to be fast.
	wideAccess = 16
)

// A bounce is a queue's page-locked buffer, for host memory that the device cannot reach. The driver is never
// given such memory, since its copies would then be neither asynchronous nor batched.
type bounce struct {
	buffer  []byte
	used    int
	last    *block // of the latest copy through the buffer
	pending []copyOut
}

// A copyOut is bytes that the device is putting in the buffer, and their destination.
type copyOut struct{ to, from []byte }

// addBounced takes a copy between a block and any host memory, which may be touched until the queue is flushed.
func (q *queue) addBounced(write bool, b *block, off int64, memory []byte) error {
	for len(memory) > 0 {
		at := b.start.Plus(off)
		start := q.used + int((at-cu.Address(q.used))%wideAccess)
		if start >= len(q.buffer) {
			if err := q.flush(); err != nil {
				return err
			}
			continue
		}
		n := min(len(memory), len(q.buffer)-start)
		part := q.buffer[start : start+n]
		dst, src := at, cu.AddressOf(part)
		if write {
			if err := memcopy.One(part, memory); err != nil {
				return err
			}
		} else {
			dst, src, q.pending = src, dst, append(q.pending, copyOut{memory[:n], part})
		}
		// Allocations may adjoin, but a copy must not span two.
		if r := &q.latest; q.last == b && r.Size > 0 && r.Dst.Plus(r.Size) == dst && r.Src.Plus(r.Size) == src {
			r.Size += int64(n)
		} else if err := q.add(dst, src, int64(n)); err != nil {
			return err
		}
		q.used, q.last, memory, off = start+n, b, memory[n:], off+int64(n)
	}
	return nil
}

func (b *bounce) copyOutAll() error {
	defer b.reset()
	return memcopy.Catch(func() {
		for _, d := range b.pending {
			copy(d.to, d.from)
		}
	})
}

func (b *bounce) reset() {
	clear(b.pending)
	b.used, b.last, b.pending = 0, nil, b.pending[:0]
}
