package shm

import (
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A consumer is the receiving end of a ring.
type consumer struct {
	ring
	copier memcopy.Copier

	consumed uint32
	head     []byte // a private copy, which the peer cannot change while it is parsed
	unread   []byte // the rest of the present frame's body, in the ring
}

func (c *consumer) cell() *cell { return &c.control.cells[c.consumed%cellCount] }

// hasFrame reports whether the next cell has been stamped since the last lap. Only open checks how.
func (c *consumer) hasFrame() bool {
	stamp := c.cell().stamp.Load()
	return stamp == c.consumed+1 || (stamp != c.consumed+1-cellCount && stamp != 0)
}

// await is hasFrame in a loop that does nothing else.
func (c *consumer) await(polls int) bool {
	stamp, due := &c.cell().stamp, c.consumed+1
	for range polls {
		if stamp.Load() == due {
			return true
		}
	}
	return false
}

// open reads the frame that hasFrame found.
func (c *consumer) open() error {
	race.Received()
	cell := c.cell()
	if cell.stamp.Load() != c.consumed+1 {
		return wire.Violation("a frame in the ring is out of sequence")
	}
	headSize, bodySize := atomic.LoadUint32(&cell.headSize), atomic.LoadUint32(&cell.bodySize)
	if err := wire.CheckFrame(headSize, bodySize); err != nil {
		return err
	}
	frame := cell.inline[:]
	if headSize+bodySize > cellRoom {
		offset := int(atomic.LoadUint32(&cell.offset))
		if offset+int(headSize+bodySize) > len(c.data) {
			return wire.Violation("a frame lies outside the ring")
		}
		frame = c.data[offset:]
	}
	c.head = append(c.head[:0], frame[bodySize:][:headSize]...)
	c.unread = frame[:bodySize]
	return nil
}

func (c *consumer) read(into [][]byte, size int, mode memcopy.Mode) error {
	from := c.unread[:size]
	c.unread = c.unread[size:]
	return c.copier.Scatter(into, from, mode)
}

// finish frees the present frame if all of it has been read, and reports whether the producer
// sleeps waiting for that.
func (c *consumer) finish() (wakeProducer bool) {
	if len(c.unread) > 0 {
		return false
	}
	c.consumed++
	c.control.consumed.Store(c.consumed)
	return c.control.wantsRoom.Load() != 0 && c.control.wantsRoom.Swap(0) != 0
}
