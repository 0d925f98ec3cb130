package shm

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// This file makes a lane a [transport.ShortLane]. A short frame lies in its cell. The consumer's polls take the cell's
// line from the producer at any pause between two stores, so the producer makes them all at once.

// firstLineRoom is the largest body that leaves a short frame within one cache line.
const firstLineRoom = cellRoom - lineSize - wire.ShortHeadSize

const shortPolls = 64

func (l *lane) SendShort(head *wire.ShortHead, body []byte) (sent bool) {
	p := &l.tx
	if p.sent-p.consumed == cellCount {
		p.reclaim()
		if p.sent-p.consumed == cellCount {
			return false
		}
	}
	index := p.sent % cellCount
	c := &p.control.cells[index]
	if len(body) > firstLineRoom {
		p.prefetchCell() // both lines at once
	}
	if memcopy.One(c.inline[:len(body)], body) != nil {
		return false
	}
	to := (*[wire.ShortHeadSize]byte)(c.inline[len(body):])
	binary.LittleEndian.PutUint64(to[0:], head[0])
	binary.LittleEndian.PutUint64(to[8:], head[1])
	binary.LittleEndian.PutUint64(to[16:], head[2])
	binary.LittleEndian.PutUint64(to[24:], head[3])
	c.headSize, c.bodySize = wire.ShortHeadSize, uint32(len(body))
	race.Sent()
	storeStamp(&c.stamp, p.sent+1)
	p.ends[index] = p.head
	p.sent++
	l.pendingWake = wakeForUrgent
	l.Flush()
	// Where both ends send at once, as in a collective, the consumer does not poll the next cell before it is written.
	prefetchForWrite(p.control.cells[p.sent%cellCount].inline[:firstLineRoom])
	return true
}

func (l *lane) PeekShort(f *transport.ShortFrame) bool {
	l.Awake()
	l.reportConsumed()
	c := l.rx.cell()
	if !awaitStamp(&c.stamp, l.rx.consumed+1, shortPolls) {
		return false
	}
	race.Received()
	size := atomic.LoadUint32(&c.bodySize)
	if atomic.LoadUint32(&c.headSize) != wire.ShortHeadSize || size > transport.MaxShort {
		return false
	}
	from := (*[wire.ShortHeadSize]byte)(c.inline[size:])
	f.Head[0] = binary.LittleEndian.Uint64(from[0:])
	f.Head[1] = binary.LittleEndian.Uint64(from[8:])
	f.Head[2] = binary.LittleEndian.Uint64(from[16:])
	f.Head[3] = binary.LittleEndian.Uint64(from[24:])
	f.Size = int(size)
	if size <= firstLineRoom { // a copy of a fixed size needs no call
		*(*[firstLineRoom]byte)(f.Body[:]) = [firstLineRoom]byte(c.inline[:])
	} else {
		copy(f.Body[:size], c.inline[:])
	}
	return true
}

// DiscardShort tells the producer nothing, since an answer may be due. The next PeekShort or the next frame does, so the
// producer lacks at most one cell.
func (l *lane) DiscardShort() { l.rx.consumed++ }

func (l *lane) reportConsumed() {
	control := l.rx.control
	if control.consumed.Load() == l.rx.consumed {
		return
	}
	control.consumed.Store(l.rx.consumed)
	if control.wantsRoom.Load() != 0 && control.wantsRoom.Swap(0) != 0 {
		l.ringDoorbell()
	}
}
