package shm

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/base/spin"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A producer is the sending end of a ring. All that it relies on is kept here, in private memory.
type producer struct {
	ring
	copier memcopy.Copier
	tuner  tuner
	draft  [cellRoom]byte

	sent     uint32
	consumed uint32 // as last read from the ring
	// Positions in the data area count up without wrapping.
	head, tail, checkedAt int
	ends                  [cellCount]int // where head stood after each frame
	deep                  bool           // all of the data area is in use, and not only its start
	hasDeepPages          bool           // it counts among deepRings
	hasPages              bool
	corrupt               bool // the consumer has written a count that cannot be true
}

// checkEvery is how often the producer checks whether the ring is empty. It then starts from the beginning, so
// a lane that is seldom full touches few pages, and they stay in the cache.
const checkEvery = 128 << 10

// firstLine is the part of a cell's room that shares a cache line with its stamp.
const firstLine = cellRoom - lineSize

const minStep = 8 << 10

// hasRoom reads the consumer's cache line only then, and when what it knew is not enough.
func (p *producer) hasRoom(bodySize int) bool {
	need := wire.MaxHead + bodySize
	if p.head-p.checkedAt < checkEvery && p.fits(need) {
		return true
	}
	p.reclaim()
	p.checkedAt = p.head
	return p.fits(need)
}

func (p *producer) fits(need int) bool {
	return p.sent-p.consumed < cellCount && p.place(need, pageSize)+need-p.tail <= p.size()
}

// place returns where the next n bytes go. A frame never wraps, so it may skip the end of the area.
func (p *producer) place(n, alignment int) int {
	start := (p.head + alignment - 1) &^ (alignment - 1)
	if left := p.size() - start%p.size(); left < n {
		return start + left
	}
	return start
}

func (p *producer) reclaim() {
	consumed := p.control.consumed.Load()
	if consumed-p.consumed > p.sent-p.consumed {
		p.corrupt = true
	}
	if consumed == p.consumed || p.corrupt {
		return
	}
	p.consumed, p.tail = consumed, p.ends[(consumed-1)%cellCount]
	if consumed == p.sent {
		if p.head > usualSize/2 {
			p.chooseDepth(spin.Contended())
		}
		p.head, p.tail, p.checkedAt = 0, 0, 0
	}
}

// prefetchCell takes the next cell from the polling consumer while a frame is still being made. That is half
// of the frame's latency. The consumer soon takes it back, so this costs time if the frame is far off.
func (p *producer) prefetchCell() { prefetchForWrite(p.control.cells[p.sent%cellCount].inline[:]) }

func (p *producer) send(f *transport.Frame) error {
	c := &p.control.cells[p.sent%cellCount]
	if len(f.Head)+f.Size > cellRoom {
		return p.sendOutside(c, f)
	}
	// The consumer's polls take the cell's line back at any pause between two stores, so they come all at once.
	frame := &p.draft
	if f.Size > 0 {
		if err := p.copier.Gather(frame[:f.Size], f.Body, memcopy.Cached); err != nil {
			return err
		}
	}
	copy(frame[f.Size:], f.Head)
	if len(f.Head)+f.Size > firstLine {
		*(*[lineSize]byte)(c.inline[firstLine:]) = [lineSize]byte(frame[firstLine:])
	}
	*(*[firstLine]byte)(c.inline[:]) = [firstLine]byte(frame[:])
	p.announce(c, f)
	return nil
}

func (p *producer) announce(c *cell, f *transport.Frame) {
	c.headSize, c.bodySize = uint32(len(f.Head)), uint32(f.Size)
	race.Sent()
	storeStamp(&c.stamp, p.sent+1)
	p.ends[p.sent%cellCount] = p.head
	p.sent++
}

// sendOutside is for a frame whose body goes to the data area.
func (p *producer) sendOutside(c *cell, f *transport.Frame) error {
	// Blocks tend to start on a page. A copy to a little further into one is slow, because the
	// processor mistakes its loads for reads of its own stores.
	size, alignment := f.Size, lineSize
	if f.Size >= pageSize {
		alignment = pageSize
	}
	if len(f.Head) > headRoom {
		size += len(f.Head)
	}
	start := p.place(size, alignment)
	offset := start % p.size()
	to, mode := p.data[offset:][:f.Size], memcopy.Cached
	var began time.Duration
	if f.Size >= tuneFrom {
		mode, began = p.tuner.begin(f.Size)
	}
	step := stepFor(f, mode)
	p.hasPages = true
	if err := p.copier.Gather(to[:step], f.Body, mode); err != nil {
		return err
	}
	if len(f.Head) > headRoom {
		copy(p.data[offset+f.Size:], f.Head)
	} else {
		copy(c.inline[:], f.Head)
	}
	p.head, c.offset = start+size, uint32(offset)
	if step < f.Size {
		c.offset |= stepwise
		storeCount(c.ready(), uint32(step))
	}
	p.announce(c, f)
	if step < f.Size {
		if err := p.sendSteps(c, to, f.Body, step, mode); err != nil {
			return err
		}
	}
	if f.Size >= tuneFrom {
		p.tuner.end(began, f.Size)
	}
	return nil
}

// stepFor returns how much of a body is published at a time. Steps overlap the two copies of a short transfer.
func stepFor(f *transport.Frame, mode memcopy.Mode) int {
	switch {
	case !f.Stepwise || f.Size < 2*minStep:
		return f.Size
	case f.Size <= 4*minStep:
		return minStep
	case mode == memcopy.Streamed: // each step ends with a fence
		return 2 * minStep
	}
	return 3 * minStep / 2 // under the size from which a copy reads several streams at once
}

// sendSteps follows the first.
func (p *producer) sendSteps(c *cell, to []byte, from [][]byte, step int, mode memcopy.Mode) error {
	for done := step; ; {
		from = memcopy.Advance(from, step)
		end := min(done+step, len(to))
		err := p.copier.Gather(to[done:end], from, mode)
		race.Sent()
		if err != nil {
			clear(to[done:])
			c.ready().Store(uint32(len(to)) | spoiled)
			return errors.Join(err, transport.ErrSpoiled)
		} else if end == len(to) {
			storeStamp(c.ready(), uint32(end)) // whose fence comes before the look at the consumer's flag
			return nil
		}
		storeCount(c.ready(), uint32(end))
		done = end
	}
}

// trim gives the data area's pages back, if no frame lies in it.
func (p *producer) trim() {
	p.copier = memcopy.Copier{}
	p.reclaim()
	if p.hasPages && p.head == p.tail {
		_ = unix.Madvise(p.data, unix.MADV_REMOVE) // if refused, the pages merely stay
		p.hasPages = false
		p.head, p.tail, p.checkedAt, p.ends = 0, 0, 0, [cellCount]int{}
		p.leaveDepth()
	}
}
