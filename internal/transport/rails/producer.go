package rails

import (
	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A producer fills the peer's ring.
type producer struct {
	buffer
	ring     ringKey
	maxUnits uint32 // in one write
	copier   memcopy.Copier

	// Each of these positions is at or behind the one before.
	written, posted, credited uint32

	skipAt    uint32
	skipping  bool // a skip has been written, and not yet posted
	gotCredit bool // some credit has come
	zeroCopyRecords
}

// hasRoom is for a record of any head, so that the answer holds whatever the engine then sends.
func (p *producer) hasRoom(body int) bool {
	_, units := layout(wire.MaxHead, body)
	return p.fits(units, spareUnits)
}

func (p *producer) fits(units, spare uint32) bool {
	if toEnd := ringUnits - p.written%ringUnits; units > toEnd {
		units += toEnd
	}
	used := p.written - p.credited
	if p.undrained != 0 {
		used = max(used, p.written-p.staleAt)
	}
	return used+units+spare <= ringUnits
}

// write is for a record with no body.
func (p *producer) write(k kind, head []byte) { p.reserve(k, head, 0) }

func (p *producer) send(f *transport.Frame) error {
	if f.Size == 0 {
		p.write(kindFrame, f.Head)
		return nil
	}
	written, skipAt, skipping := p.written, p.skipAt, p.skipping
	start, bodyAt := p.reserve(kindFrame, f.Head, f.Size)
	err := p.copier.Gather(p.at(start)[bodyAt:][:f.Size], f.Body, memcopy.Cached)
	if err != nil {
		p.written, p.skipAt, p.skipping = written, skipAt, skipping
	}
	return err
}

// reserve writes all of a record but its body.
func (p *producer) reserve(k kind, head []byte, size int) (start uint32, bodyAt int) {
	bodyAt, units := layout(len(head), size)
	if toEnd := ringUnits - p.written%ringUnits; units > toEnd {
		le.PutUint64(p.at(p.written), uint64(kindSkip)<<kindShift)
		p.skipAt, p.skipping = p.written, true
		p.written += toEnd
	}
	record := p.at(p.written)
	le.PutUint64(record, uint64(len(head))|uint64(k)<<kindShift|uint64(size)<<32)
	copy(record[recordHeader:], head)
	p.written += units
	return p.written - units, bodyAt
}

// post sends all that has been written in as few writes as it can, and returns how many it has started.
func (p *producer) post(queue nic.Queue) (writes int, err error) {
	for ; ; writes++ {
		to, completed := p.postable()
		if p.posted == to {
			return writes, nil
		}
		at := p.posted % ringUnits
		units := min(to-p.posted, ringUnits-at, p.maxUnits)
		span, skips := units, p.skipping && p.skipAt-p.posted < units
		if skips {
			units, span = p.skipAt-p.posted+1, ringUnits-at
		}
		coversBody := completed != nil && p.posted+span == to
		if coversBody {
			span = completed.end - p.posted
		}
		if started, err := queue.Signal(0, p.ring.at(at), p.segment(at, units*unit), at<<spanBits|span); !started {
			return writes, err
		}
		p.posted, p.skipping = p.posted+span, p.skipping && !skips
		if coversBody {
			completed.entry.Leave()
		}
	}
}

// credit takes how much the peer has consumed, which may come after a later count.
func (p *producer) credit(consumed uint32) error {
	p.gotCredit = true
	switch more := int32((consumed-p.credited)<<1) >> 1; {
	case more > int32(p.posted-p.credited):
		return wire.Violation("credit for %d units of the ring, where %d were due", more, p.posted-p.credited)
	case more > 0:
		p.credited += uint32(more)
	}
	return nil
}

func (p *producer) segment(at, size uint32) nic.Segment {
	return nic.Segment{Address: uint64(hostmem.Address(p.bytes)) + uint64(at)*unit, Size: size, Local: p.registration.Local()}
}

func (p *producer) scratch() nic.Segment { return p.segment(ringUnits, 8) }
