package groupbench

import (
	"math"
	"slices"
	"testing"
	"time"
)

func TestFiguresFollowTheirDefinitions(t *testing.T) {
	near := func(got, want float64) bool { return math.Abs(got-want) < 1e-9 }
	const ms = time.Millisecond
	for o, busGBPerS := range map[Operation]float64{
		Allreduce: 6, Broadcast: 4, Reduce: 4, Gather: 3, Scatter: 3, Allgather: 3, ReduceScatter: 3, AllToAll: 3,
	} {
		row := newRow(&Config{Operation: o, Ranks: 4}, 1e6, 10, []time.Duration{2 * ms, 1 * ms, 4 * ms, 3 * ms})
		if !near(row.LatencyUs, 250) || !near(row.LatencyMinUs, 100) || !near(row.LatencyMaxUs, 400) ||
			!near(row.AlgGBPerS, 4) || !near(row.BusGBPerS, busGBPerS) {
			t.Errorf("got %+v", row)
		}
	}
	row := newRow(&Config{Operation: PingPong, Ranks: 2}, 1e6, 10, []time.Duration{2 * ms, 1 * ms})
	if !near(row.LatencyUs, 100) || !near(row.BusGBPerS, 10) {
		t.Errorf("got %+v", row)
	}
}

func TestSizesAreEqualPartsOfWholeElements(t *testing.T) {
	c := oneRow(Allgather, 3, 5)
	c.MaxSize = 100
	if got := c.counts(); !slices.Equal(got, []int{3, 9, 18}) {
		t.Fatalf("got %v", got)
	}
}

func TestSizeIsTheLargestBuffer(t *testing.T) {
	for _, c := range []struct {
		operation Operation
		rank      int
		inPlace   bool
		src, dst  span
	}{
		{Allreduce, 1, false, span{0, 12}, span{12, 12}},
		{Allreduce, 1, true, span{0, 12}, span{0, 12}},
		{AllToAll, 1, false, span{0, 12}, span{12, 12}},
		{Allgather, 1, false, span{0, 4}, span{4, 12}},
		{Allgather, 1, true, span{4, 4}, span{0, 12}},
		{ReduceScatter, 1, true, span{0, 12}, span{4, 4}},
		{Gather, 1, true, span{0, 4}, span{}},
		{Gather, 2, true, span{8, 4}, span{0, 12}},
		{Scatter, 1, false, span{}, span{0, 4}},
		{Broadcast, 2, false, span{0, 12}, span{}},
	} {
		config := Config{Operation: c.operation, Ranks: 3, Root: 2, InPlace: c.inPlace}
		if got := config.layout(c.rank, 12); got.src != c.src || got.dst != c.dst {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
