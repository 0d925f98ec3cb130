package shm

import (
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
	"github.com/ferry-xfer/ferry/internal/wire"
)

func TestOnlyAFewRingsGoDeepAndOnlyWhileTheyAreUsed(t *testing.T) {
	content := Noise(1, wire.MaxBody+64)
	holds := func(p *producer, c *consumer) (frames int) {
		for ; p.hasRoom(wire.MaxBody); frames++ {
			Check(t, p.send(&transport.Frame{Head: content[:wire.HeaderSize], Body: [][]byte{content[frames:][:wire.MaxBody]}, Size: wire.MaxBody}))
		}
		for frame := range frames {
			_, body := take(t, c)
			WantBytes(t, body, content[frame:][:wire.MaxBody])
		}
		p.reclaim()
		return frames
	}
	others := make([]producer, maxDeepRings)
	for i := range others {
		others[i].chooseDepth(true)
		defer others[i].leaveDepth()
	}
	_, p, c := newRing(t)
	p.chooseDepth(true)
	if n := holds(p, c); n != 4 {
		t.Fatalf("a ring beyond the limit holds %d chunks", n)
	}
	others[0].leaveDepth()
	p.chooseDepth(true)
	if n := holds(p, c); n < 32 {
		t.Fatalf("a deep ring holds %d chunks", n)
	}
	p.trim()
	if n := holds(p, c); n != 4 || deepRings.Load() != maxDeepRings-1 {
		t.Fatalf("after a trim it holds %d chunks, and %d rings count as deep", n, deepRings.Load())
	}
}
