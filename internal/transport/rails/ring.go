package rails

import (
	"encoding/binary"
	"errors"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/nic"
)

// A ring is a stream of records. The producer builds them in a send buffer of the same layout, and then writes them
// across. Positions count units since the start, and wrap around. docs/reference/protocol.md has the layout.
const (
	unit      = 64
	ringUnits = 1 << 14
	ringSize  = ringUnits * unit
	// Scratch memory follows, for the operations whose bytes do not matter. A probe fills it, and so the largest packet of
	// InfiniBand or RoCE: a switch with a smaller MTU passes the short ones.
	scratchSize = 4096
	ringMemory  = ringSize + scratchSize

	// maxChunk lets the largest frame fit however the ring wraps, though creditEvery units are not yet credited.
	maxChunk    = ringSize / 4
	creditEvery = ringUnits / 8

	// Frames leave room for the control records of a reset, since a dropped zero-copy record's place is not free without
	// them.
	controlUnits = 16
	spareUnits   = 4 * controlUnits

	// The number of a signal is where its write starts and how many units it stands for, or else is credit.
	spanBits   = 15
	creditFlag = 1 << 31
)

// A record starts with its kind and the size of its head, in one word, and then the size of its body.
const (
	recordHeader = 8
	kindShift    = 24
)

type kind uint8

const (
	kindFrame kind = iota
	kindSkip       // the next record is at the ring's start
	kindOffer      // head: a generation of the RMA queue, and the address of its NIC queue
	kindReady      // head: a generation that the sender has connected, and what its queue vouches for
)

var le = binary.LittleEndian

// layout returns where a record's body starts, and how many units it takes in all.
func layout(head, body int) (bodyAt int, units uint32) {
	align := 8
	if body >= 4*unit {
		align = unit
	}
	bodyAt = (recordHeader + head + align - 1) &^ (align - 1)
	return bodyAt, uint32((bodyAt + body + unit - 1) / unit)
}

// A buffer is one ring's memory.
type buffer struct {
	bytes        []byte
	registration nic.Registration
}

func (b *buffer) alloc(register func(nic.Memory, nic.Access) (nic.Registration, error), access nic.Access) (err error) {
	b.bytes, err = hostmem.Alloc(ringMemory)
	if err == nil {
		b.registration, err = register(nic.Memory{Address: hostmem.Address(b.bytes), Size: ringMemory}, access)
	}
	return err
}

func (b *buffer) close() (err error) {
	if b.registration != nil {
		err = b.registration.Close()
	}
	err = errors.Join(err, hostmem.Free(b.bytes))
	*b = buffer{}
	return err
}

func (b *buffer) at(position uint32) []byte { return b.bytes[position%ringUnits*unit : ringSize] }
