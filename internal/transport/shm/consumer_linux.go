package shm

import (
	"sync/atomic"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A consumer is the receiving end of a ring.
type consumer struct {
	ring
	copier memcopy.Copier

	consumed uint32
	head     []byte // a private copy, which the peer cannot change while it is parsed
	unread   []byte // the rest of the present frame's body, in the ring
	// size is that of a stepwise body, or else zero. ready is its count, as last read.
	size, ready int
	spoiled     bool
}

// stepPolls bounds how long one read polls for the steps of a body, in all. The producer is in the middle of its copy, so
// each is due in a microsecond or two.
const stepPolls = 256

func (c *consumer) cell() *cell { return &c.control.cells[c.consumed%cellCount] }

// hasFrame reports whether the next cell has been stamped since the last lap. Only open checks how.
func (c *consumer) hasFrame() bool {
	stamp := c.cell().stamp.Load()
	return stamp == c.consumed+1 || (stamp != c.consumed+1-cellCount && stamp != 0)
}

// await is hasFrame in a loop that does nothing else.
func (c *consumer) await(polls int) bool { return awaitStamp(&c.cell().stamp, c.consumed+1, polls) }

// starved reports whether all that has come of a stepwise body has been read, and more is to come.
func (c *consumer) starved() bool {
	taken := c.size - len(c.unread)
	return c.size != 0 && len(c.unread) > 0 && int(c.cell().ready().Load()) == taken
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
	c.size, c.ready, c.spoiled = 0, 0, false
	if headSize+bodySize <= cellRoom {
		c.head, c.unread = append(c.head[:0], cell.inline[bodySize:][:headSize]...), cell.inline[:bodySize]
		return nil
	}
	word := atomic.LoadUint32(&cell.offset)
	offset, outside := int(word&^stepwise), int(bodySize)
	if headSize > headRoom {
		outside += int(headSize)
	}
	if offset+outside > len(c.data) {
		return wire.Violation("a frame lies outside the ring")
	}
	head := cell.inline[:]
	if headSize > headRoom {
		head = c.data[offset+int(bodySize):]
	}
	c.head, c.unread = append(c.head[:0], head[:headSize]...), c.data[offset:][:bodySize]
	if word&stepwise != 0 {
		c.size = int(bodySize)
	}
	return nil
}

// read is [transport.Lane.Read].
func (c *consumer) read(into [][]byte, size int, mode memcopy.Mode) (int, error) {
	if c.size != 0 {
		return c.readSteps(into, size, mode)
	}
	from := c.unread[:size]
	c.unread = c.unread[size:]
	return size, c.copier.Scatter(into, from, mode)
}

func (c *consumer) readSteps(into [][]byte, size int, mode memcopy.Mode) (n int, err error) {
	for polls := stepPolls; n < size; {
		taken := c.size - len(c.unread)
		if c.ready == taken {
			count := c.cell().ready().Load()
			if int(count) == taken && polls == 0 {
				return n, nil
			} else if int(count) == taken {
				polls--
				pause()
				continue
			}
			race.Received()
			c.ready, c.spoiled = int(count&^spoiled), count&spoiled != 0
			if c.ready <= taken || c.ready > c.size {
				return n, wire.Violation("%d bytes are ready of a body of %d, after %d", c.ready, c.size, taken)
			}
		}
		step := min(c.ready-taken, size-n)
		err = c.copier.Scatter(into, c.unread[:step], mode)
		if err != nil && c.spoiled && step == len(c.unread) {
			step-- // the last byte has its own error to come with
		}
		c.unread, n = c.unread[step:], n+step
		if err != nil {
			return n, err
		}
		into = memcopy.Advance(into, step)
	}
	if c.spoiled && len(c.unread) == 0 {
		return n, transport.ErrSpoiled
	}
	return n, nil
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
