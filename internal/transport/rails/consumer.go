package rails

import (
	"github.com/ferry-xfer/ferry/internal/base/memcopy"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// A consumer empties this side's ring. The peer can write there at any time, so it reads each length once.
type consumer struct {
	buffer
	copier memcopy.Copier

	// Each of these positions is at or behind the one before.
	arrived, consumed uint32
	reported          uint32
	creditPending     bool
	outOfOrder        map[uint32]uint32 // the spans that have overtaken others, by where they start

	head   []byte
	unread []byte
	units  uint32 // of the record that is open
}

// arrive takes the number of a write.
func (c *consumer) arrive(number uint32) error {
	at, span := number>>spanBits, number&(1<<spanBits-1)
	if span == 0 || at+span > ringUnits {
		return wire.Violation("a write of %d units at %d in the ring", span, at)
	}
	if at != c.arrived%ringUnits {
		if c.outOfOrder == nil {
			c.outOfOrder = make(map[uint32]uint32)
		}
		c.outOfOrder[at] = span
		return nil
	}
	for span > 0 {
		c.arrived += span
		if c.arrived-c.reported > ringUnits {
			return wire.Violation("more was written to the ring than it has room for")
		}
		span = c.outOfOrder[c.arrived%ringUnits]
		delete(c.outOfOrder, c.arrived%ringUnits)
	}
	return nil
}

// open takes the next record, if all of it has come.
func (c *consumer) open() (k kind, whole bool, err error) {
	if c.arrived == c.consumed {
		return 0, false, nil
	}
	record := c.at(c.consumed)
	word := le.Uint64(record)
	k, head, body := kind(word>>kindShift), int(word&(1<<kindShift-1)), int(word>>32)
	if k == kindFrame {
		err = wire.CheckFrame(uint32(head), uint32(body))
	} else if k > kindReady || body > 0 || head > wire.MaxHead {
		err = wire.Violation("a record of kind %d with a head of %d bytes and a body of %d", k, head, body)
	}
	bodyAt, units := layout(head, body)
	if err == nil && int(units)*unit > len(record) {
		err = wire.Violation("a record of %d units runs off the ring's end", units)
	}
	if k == kindSkip {
		units = uint32(len(record) / unit)
	}
	if err != nil || units > c.arrived-c.consumed {
		return 0, false, err
	}
	c.head, c.unread, c.units = append(c.head[:0], record[recordHeader:][:head]...), record[bodyAt:][:body], units
	return k, true, nil
}

// finish frees the open record, if all of it has been read.
func (c *consumer) finish() {
	if len(c.unread) == 0 {
		c.consumed, c.units = c.consumed+c.units, 0
		c.creditPending = c.creditPending || c.consumed-c.reported >= creditEvery
	}
}
