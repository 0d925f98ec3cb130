package verbs

import (
	"slices"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/nic"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func singles(count int) ([]nic.Op, []nic.Segment) {
	return slices.Repeat([]nic.Op{{Segments: 1}}, count), slices.Repeat([]nic.Segment{{Size: 1}}, count)
}

// A recorder keeps the last chain as a NIC would have seen it.
type recorder struct {
	dry
	sent []ibvSendWR
}

func (r *recorder) send(chain []ibvSendWR) error {
	r.sent = slices.Clone(chain)
	return r.dry.send(chain)
}

func TestSendsOneChainAndSignalsItsLast(t *testing.T) {
	var r recorder
	q := newQueue(&r, 8)
	ops, segments := singles(10)
	for _, test := range []struct{ offered, started int }{{2, 2}, {10, 6}} {
		if started := Must(q.Post(7, true, ops[:test.offered], segments)); started != test.started || len(r.sent) != started {
			t.Fatalf("started %d and sent %d, want %d", started, len(r.sent), test.started)
		}
		for i, request := range r.sent {
			next, flags := addressOf(&q.requests[i+1]), uint32(0)
			if i == test.started-1 {
				next, flags = 0, sendSignalled
			}
			if request.sgList != addressOf(&segments[i]) || request.sendFlags != flags || request.next != next {
				t.Errorf("request %d of %d is %+v", i, test.started, request)
			}
		}
	}
	if Must(q.Post(8, true, ops, segments)) > 0 || Must(q.Signal(9, nic.Target{}, segments[0], 0)) {
		t.Fatal("a full queue took more")
	}
	if n := Must(q.Poll(make([]nic.Event, 4))); n != 2 {
		t.Fatalf("two posts gave %d events", n)
	}
	if q.Sleep() || !q.Sleep() {
		t.Fatal("Sleep is to be false once, for the room that was lacking")
	}
}

func TestRefusesOperationsWithoutTheirSegments(t *testing.T) {
	ops, segments := singles(3)
	WantError(t, ErrOf(DryQueue().Post(1, true, ops, segments[:2])), errs.ErrRange, "1 segments, of the 0")
	WantError(t, ErrOf(DryQueue().Post(1, true, []nic.Op{{}}, segments)), errs.ErrRange, "0 segments")
}

func BenchmarkPost(b *testing.B) {
	const batch = 256
	q, events := DryQueue(), make([]nic.Event, 1)
	ops, segments := singles(batch)
	b.ReportAllocs()
	for b.Loop() {
		if Must(q.Post(1, true, ops, segments)) != batch || Must(q.Poll(events)) != 1 {
			b.Fatal("the post was not done at once")
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*batch), "ns/request")
}
