package rails

import (
	"testing"

	"github.com/ferry-xfer/ferry/internal/nic"
	"github.com/ferry-xfer/ferry/internal/test/softnic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/transport"
)

func TestAnIdleLaneDozesUntilItsPeerRousesIt(t *testing.T) {
	ends := newEnds(t, softnic.Options{Polled: true})
	from, to := ends[0].first, ends[1].first
	for name, post := range map[string]func(){
		"a frame": func() {
			Check(t, from.Send(&transport.Frame{Head: make([]byte, 64)}))
			from.Flush()
		},
		"an RMA queue's first operation": func() {
			b := from.rma.Begin()
			b.Ops, b.Segments = []nic.Op{{Target: from.rma.ring.at(ringUnits), Segments: 1}}, []nic.Segment{from.tx.scratch()}
			from.rma.Post(0)
		},
	} {
		Eventually(t, "the lanes to doze", func() bool {
			from.rma.Poll()
			return !from.poll() && !to.poll() && from.dozes() && to.dozes()
		})
		post()
		if from.dozes() {
			t.Errorf("the lane dozes on %s", name)
		}
		Eventually(t, name+" to rouse the peer", to.doze.stirred.Load)
	}
}
