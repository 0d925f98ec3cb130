package rails

import (
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
)

func TestADroppedRecordsPlaceIsNotReusedUntilItHasDrained(t *testing.T) {
	p, body := producer{buffer: buffer{bytes: make([]byte, ringMemory)}}, Noise(1, transport.MinZeroCopyBody)
	p.write(kindFrame, nil)
	p.reserveZeroCopy(5, &transport.Frame{Head: []byte("head"), Body: [][]byte{body[:9], body[9:]}, Size: len(body)})
	if to, _ := p.postable(); to != 1 {
		t.Fatalf("%d units can be posted before the body has completed", to)
	}
	_, _ = p.completeZeroCopy(&transport.Completions{Dropped: 1 << 5})
	if to, _ := p.postable(); to != p.written {
		t.Fatalf("only %d units of %d can be posted", to, p.written)
	}

	// The peer consumes it all, and the smallest frames that are allowed fill the ring.
	for range ringUnits {
		p.posted, p.credited = p.written, p.written
		if p.fits(1, spareUnits) {
			p.write(kindFrame, nil)
		}
	}
	for range 2 {
		if !p.fits(controlUnits, 0) {
			t.Fatal("there is no room for the records that drain the queue")
		}
		p.write(kindOffer, make([]byte, controlUnits*unit-recordHeader))
	}
	WantBytes(t, p.at(2)[:len(body)], body)
	if p.hasRoom(0) {
		t.Error("there is room before the queue has drained")
	}
	_, _ = p.completeZeroCopy(&transport.Completions{Drained: 1 << 5})
	if !p.hasRoom(maxChunk) {
		t.Error("there is no room after the queue has drained")
	}
}
