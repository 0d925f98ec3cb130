package rails

import (
	"errors"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func record(k kind, head, body uint64) []byte {
	return le.AppendUint64(nil, head|uint64(k)<<kindShift|body<<32)
}

// FuzzConsumer has a peer write anything at some place in the ring, and signal any number.
func FuzzConsumer(f *testing.F) {
	const last = ringUnits - 1
	f.Add(uint16(0), uint32(1), record(kindFrame, 8, 8))
	f.Add(uint16(last), uint32(last<<spanBits|1), record(kindFrame, 8, wire.MaxBody))
	f.Add(uint16(last), uint32(last<<spanBits|1), record(kindSkip, wire.MaxHead, 0))
	f.Add(uint16(last), uint32(last<<spanBits|2), record(kindSkip, 0, 0))
	f.Add(uint16(0), uint32(ringUnits), record(kindOffer, 1<<kindShift-1, 0))
	f.Add(uint16(0), uint32(1), record(kindReady+1, 8, 0))
	f.Add(uint16(0), uint32(0), record(kindFrame, 8, 1<<32-1))
	memory := make([]byte, ringMemory)
	f.Fuzz(func(t *testing.T, start uint16, number uint32, content []byte) {
		at := uint32(start)
		c := consumer{buffer: buffer{bytes: memory}, arrived: at, consumed: at, reported: at}
		defer clear(c.at(at)[:copy(c.at(at), content)])
		err := c.arrive(number &^ creditFlag)
		for whole := true; whole && err == nil; c.finish() {
			_, whole, err = c.open()
			if whole && (c.units == 0 || c.units > c.arrived-c.consumed) {
				t.Fatalf("a record of %d units, where %d have come", c.units, c.arrived-c.consumed)
			}
			c.unread = nil
		}
		if err != nil && !errors.Is(err, errs.ErrProtocol) {
			t.Fatal(err)
		}
	})
}

func TestAPeerCannotClaimRoomThatItLacks(t *testing.T) {
	var c consumer
	Check(t, c.arrive(ringUnits))
	WantError(t, c.arrive(1), errs.ErrProtocol, "more was written")

	p := producer{written: 10, posted: 10}
	WantError(t, p.credit(creditFlag|11), errs.ErrProtocol, "credit for 11")
	Check(t, errors.Join(p.credit(creditFlag|10), p.credit(creditFlag|4)))
	if p.credited != 10 {
		t.Errorf("late credit left %d", p.credited)
	}
}
