package cuda

import (
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
)

const (
	bounceSize = 1 << 20
	// wideAccess is the alignment that the kernel's two sides must share for it to be fast.
	wideAccess = 16
)

// A bounce is a queue's page-locked buffer, for host memory that the device cannot reach. The driver is never
// given such memory, since its copies would then be neither asynchronous nor batched.
type bounce struct {
	buffer     []byte
	used       int
	last       *block // of the latest copy through the buffer
	deliveries []delivery
}

// A delivery is bytes that the device is putting in the buffer, and where they belong.
type delivery struct{ to, from []byte }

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
			dst, src, q.deliveries = src, dst, append(q.deliveries, delivery{memory[:n], part})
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

func (b *bounce) deliver() error {
	defer b.forget()
	return memcopy.Catch(func() {
		for _, d := range b.deliveries {
			copy(d.to, d.from)
		}
	})
}

func (b *bounce) forget() {
	clear(b.deliveries)
	b.used, b.last, b.deliveries = 0, nil, b.deliveries[:0]
}
