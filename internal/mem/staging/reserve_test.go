package staging

import (
	"runtime"
	"testing"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestTheReserveIsBoundedAndGetsDroppedBuffersBack(t *testing.T) {
	r := SetAside()
	for range 2 {
		var taken []*Buffer
		for i := range reserveSize + 1 {
			b := Get()
			taken = append(taken, b)
			if r.Holds(b[:]) != (i < reserveSize) || r.Holds(b[len(b)-1:]) != (i < reserveSize) {
				t.Fatalf("buffer %d is on the wrong side of the reserve", i)
			}
		}
		Put(taken[0])
		Put(taken[reserveSize])
		Eventually(t, "the rest to come back", func() bool {
			runtime.GC()
			return len(r.idle) == reserveSize
		})
	}
}
