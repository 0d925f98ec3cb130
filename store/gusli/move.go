package gusli

import (
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/store"
)

const (
	// slotSize lets some calls copy while the server works for another.
	slotSize = bufferSize / 4
	// maxRequest gives a device several requests at once for a long piece.
	maxRequest = 256 << 10
)

// A slot is a part of the shared buffer, and the batch that one call is gathering there.
type slot struct {
	memory []byte
	offset int64 // in the buffer

	used     int64
	requests []request
	reads    []read
}

// A read is bytes to copy out of a slot once its batch is done.
type read struct{ to, from []byte }

func slotsOf(buffer []byte) chan *slot {
	slots := make(chan *slot, len(buffer)/slotSize)
	for offset := 0; offset < len(buffer); offset += slotSize {
		slots <- &slot{memory: buffer[offset : offset+slotSize], offset: int64(offset)}
	}
	return slots
}

// add returns the room for some blocks. It joins them to the last request if they follow that.
func (s *slot) add(device, length int64) []byte {
	room := s.memory[s.used : s.used+length]
	if n := len(s.requests) - 1; n >= 0 && s.requests[n].device+s.requests[n].length == device && s.requests[n].length+length <= maxRequest {
		s.requests[n].length += length
	} else {
		s.requests = append(s.requests, request{device, s.offset + s.used, length})
	}
	s.used += length
	return room
}

func (s *slot) reset() {
	clear(s.reads) // they are the caller's memory
	s.used, s.requests, s.reads = 0, s.requests[:0], s.reads[:0]
}

// move takes offsets in the whole device.
func (c *connection) move(write bool, pieces []store.Piece) error {
	s := <-c.slots
	defer func() {
		s.reset()
		c.slots <- s
	}()
	// A lost client's server may still read the slot for an old write, which must not get these bytes.
	if err := c.client.lost(); err != nil {
		return err
	}
	block := c.client.block
	for _, p := range pieces {
		for at, rest := p.Offset, p.Memory; len(rest) > 0; {
			skip := at % block
			n := min(int64(len(rest)), max(maxRequest, block)-skip)
			var err error
			switch {
			case !write:
				err = c.addRead(s, at, rest[:n])
			case skip == 0 && n >= block:
				n -= n % block
				err = c.addWrite(s, at, rest[:n])
			default:
				n = min(n, block-skip)
				err = c.patch(s, at, rest[:n])
			}
			if err != nil {
				return err
			}
			at, rest = at+n, rest[n:]
		}
	}
	return c.flush(s, write)
}

func (c *connection) addRead(s *slot, at int64, to []byte) error {
	block := c.client.block
	skip := at % block
	length := (skip + int64(len(to)) + block - 1) / block * block
	if err := c.makeRoom(s, false, length); err != nil {
		return err
	}
	s.reads = append(s.reads, read{to, s.add(at-skip, length)[skip:][:len(to)]})
	return nil
}

func (c *connection) addWrite(s *slot, at int64, blocks []byte) error {
	if err := c.makeRoom(s, true, int64(len(blocks))); err != nil {
		return err
	}
	return memcopy.One(s.add(at, int64(len(blocks))), blocks)
}

// patch writes part of one block. A write between its read and its own write would be undone, so it bars them.
func (c *connection) patch(s *slot, at int64, part []byte) error {
	if err := c.flush(s, true); err != nil {
		return err
	}
	c.writes.Lock()
	defer c.writes.Unlock()
	defer s.reset()
	skip := at % c.client.block
	block := s.add(at-skip, c.client.block)
	if err := c.client.do(false, s.requests); err != nil {
		return err
	}
	if err := memcopy.One(block[skip:][:len(part)], part); err != nil {
		return err
	}
	return c.client.do(true, s.requests)
}

func (c *connection) makeRoom(s *slot, write bool, length int64) error {
	if s.used+length <= slotSize && len(s.requests) < maxBatch {
		return nil
	}
	return c.flush(s, write)
}

// flush carries out the slot's batch, and empties it.
func (c *connection) flush(s *slot, write bool) error {
	if len(s.requests) == 0 {
		return nil
	}
	defer s.reset()
	if write {
		c.writes.RLock()
		defer c.writes.RUnlock()
	}
	if err := c.client.do(write, s.requests); err != nil {
		return err
	}
	for _, r := range s.reads {
		if err := memcopy.One(r.to, r.from); err != nil {
			return err
		}
	}
	return nil
}
