package group

import (
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestAMessageGoesToTheEarliestOfManyReceivesThatWantIt(t *testing.T) {
	const tags, count = 20, 300
	ranks, ctx, random := overShm.join(t, 2), Context(t), rand.New(rand.NewPCG(1, 2))
	type posted struct {
		*Request
		tag int
	}
	var waiting []posted
	for step := 0; step < count || len(waiting) > 0; step++ {
		for i := 0; i < 2 && step < count; i++ {
			tag := random.IntN(tags+1) + AnyTag
			waiting = append(waiting, posted{Must(ranks[1].StartRecv(ctx, []int{0, AnySource}[random.IntN(2)], tag, Slice([]byte{}))), tag})
		}
		tag := max(waiting[random.IntN(len(waiting))].tag, 0)
		Check(t, ranks[0].Send(ctx, 1, tag, Slice([]byte{})))
		i := slices.IndexFunc(waiting, func(p posted) bool { return p.tag == tag || p.tag == AnyTag })
		if status := Must(waiting[i].Wait()); status.Tag != tag {
			t.Fatalf("got tag %d, want %d", status.Tag, tag)
		}
		waiting = slices.Delete(waiting, i, i+1)
	}
}

func BenchmarkReceivesMatchedInReverse(b *testing.B) {
	const count = 32_000
	ranks, ctx, receives := overShm.join(b, 2), b.Context(), make([]*Request, count)
	for b.Loop() {
		for tag := range receives {
			receives[tag] = Must(ranks[1].StartRecv(ctx, 0, tag, Slice([]byte{})))
		}
		for tag, receive := range slices.Backward(receives) {
			Check(b, ranks[0].Send(ctx, 1, tag, Slice([]byte{})))
			Must(receive.Wait())
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/message")
}
