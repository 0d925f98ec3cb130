package engine

import (
	"math"
	"reflect"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport/shm"
	"github.com/ferry-xfer/ferry/internal/wire"
)

// Offsets in a ring, from docs/reference/protocol.md.
const consumedAt, firstCellAt = 128, 512

// ring returns the raw peer's mapping of the ring that it produces into ("tx") or consumes ("rx").
func (p *rawPeer) ring(end string) []byte {
	return reflect.ValueOf(p.lanes[0]).Elem().FieldByName(end).FieldByName("mapping").Bytes()
}

func announces(stamp, headSize, bodySize, offset uint32) func(*rawPeer) {
	return func(p *rawPeer) {
		cell := p.ring("tx")[firstCellAt:]
		copy(cell[4:], littleEndian(headSize, bodySize, offset))
		cell[0] = byte(stamp) // last, and in one store
		p.writeRaw([]byte{0})
	}
}

func TestAPeerThatCorruptsARingIsDroppedAlone(t *testing.T) {
	newFixture(t, shm.Transport{}, Patience).wantEachDropped(t, []violation{
		{"stamp", "out of sequence", announces(2, 8, 0, 0)},
		{"no head", "a head of 0 bytes and a body", announces(1, 0, 0, 0)},
		{"huge head", "a head of 1073741824 bytes", announces(1, 1<<30, 0, 0)},
		{"sizes that wrap", "a body of 4294967295", announces(1, 9, math.MaxUint32, 0)},
		{"offset", "outside the ring", announces(1, 8, 4096, math.MaxUint32)},
		{"frame over the end", "outside the ring", func(p *rawPeer) { announces(1, 8, 4096, uint32(len(p.ring("tx"))-1<<16-4032))(p) }},
		{"consumed count", "cannot be true", func(p *rawPeer) {
			copy(p.ring("rx")[consumedAt:], littleEndian(1<<20))
			for id := range uint8(8) { // the count is read when the ring seems full
				p.send(largestRead(uint16(id), readOnlyID))
			}
		}},
	})
}

func TestNoiseOverBothRingsDuringATransferHarmsNobodyElse(t *testing.T) {
	s := newFixture(t, shm.Transport{}, Patience)
	for seed := range byte(4) {
		p := s.handshake(t).link()
		noise := Noise(seed, len(p.ring("tx")))
		s.undisturbedBy(t, func() {
			for id := range uint16(3) {
				p.send(largestRead(id, readOnlyID), largestRead(8+id, readOnlyStoreID),
					frameOf(wire.Header{Op: wire.OpWrite, Slot: 16 + id}, wire.MaxBody, extentsOf(writeOnlyID, 0, zoneSize, wire.MaxBody/zoneSize)))
			}
			copy(p.ring("tx"), noise)
			copy(p.ring("rx"), noise)
			p.writeRaw(noise[:100])
			p.wantDropped("")
		})
		WantError(t, p.seen.Err(), errs.ErrProtocol)
	}
}
