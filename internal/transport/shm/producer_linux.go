package shm

import (
	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/base/clock"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/base/race"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A producer is the sending end of a ring. All that it relies on is kept here, in private memory.
type producer struct {
	ring
	copier memcopy.Copier
	tuner  tuner

	sent     uint32
	consumed uint32 // as last read from the ring
	// Positions in the data area count up without wrapping.
	head, tail, checkedAt int
	ends                  [cellCount]int // where head stood after each frame
	hasPages              bool
	corrupt               bool // the consumer has written a count that cannot be true
}

// checkEvery is how often the producer checks whether the ring is empty. It then starts from the beginning, so
// a lane that is seldom full touches few pages, and they stay in the cache.
const checkEvery = 128 << 10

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
	return p.sent-p.consumed < cellCount && p.place(need, pageSize)+need-p.tail <= dataSize
}

// place returns where the next n bytes go. A frame never wraps, so it may skip the end of the area.
func (p *producer) place(n, alignment int) int {
	start := (p.head + alignment - 1) &^ (alignment - 1)
	if left := dataSize - start%dataSize; left < n {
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
		p.head, p.tail, p.checkedAt = 0, 0, 0
	}
}

// prefetchCell takes the next cell from the polling consumer while a frame is still being made. That is half
// of the frame's latency. The consumer soon takes it back, so this costs time if the frame is far off.
func (p *producer) prefetchCell() { prefetchForWrite(p.control.cells[p.sent%cellCount].inline[:]) }

func (p *producer) send(f *transport.Frame) error {
	index := p.sent % cellCount
	c := &p.control.cells[index]
	if len(f.Head)+f.Size <= cellRoom {
		if f.Size > 0 {
			if err := p.copier.Gather(c.inline[:f.Size], f.Body, memcopy.Cached); err != nil {
				return err
			}
		}
		copy(c.inline[f.Size:], f.Head)
	} else {
		// Blocks tend to start on a page. A copy to a little further into one is slow, because the
		// processor mistakes its loads for reads of its own stores.
		size, alignment := f.Size+len(f.Head), lineSize
		if f.Size >= pageSize {
			alignment = pageSize
		}
		start := p.place(size, alignment)
		offset := start % dataSize
		p.hasPages = true
		if err := p.gather(p.data[offset:][:f.Size], f.Body); err != nil {
			return err
		}
		copy(p.data[offset+f.Size:], f.Head)
		p.head, c.offset = start+size, uint32(offset)
	}
	c.headSize, c.bodySize = uint32(len(f.Head)), uint32(f.Size)
	p.ends[index] = p.head
	p.sent++
	race.Sent()
	storeStamp(&c.stamp, p.sent)
	if f.Size >= pageSize && f.Size < tuneFrom {
		p.prefetchData(f.Size + len(f.Head))
	}
	return nil
}

// prefetchData takes the lines for a frame like the last from the consumer, while this side has nothing to do but wait.
func (p *producer) prefetchData(size int) {
	if p.fits(size) {
		prefetchForWrite(p.data[p.place(size, pageSize)%dataSize:][:size])
	}
}

func (p *producer) gather(to []byte, from [][]byte) error {
	if len(to) < tuneFrom {
		return p.copier.Gather(to, from, memcopy.Cached)
	}
	start := clock.Now()
	if err := p.copier.Gather(to, from, p.tuner.mode()); err != nil {
		return err
	}
	p.tuner.observe(float64(clock.Now()-start) / float64(len(to)))
	return nil
}

// trim gives the data area's pages back, if no frame lies in it.
func (p *producer) trim() {
	p.copier = memcopy.Copier{}
	p.reclaim()
	if p.hasPages && p.head == p.tail {
		_ = unix.Madvise(p.data, unix.MADV_REMOVE) // if refused, the pages merely stay
		p.hasPages = false
	}
}
