package stats

import (
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestMedianLeavesItsValuesAlone(t *testing.T) {
	values := []float64{9, 1, 4, 2}
	if even, odd := Median(values), Median(values[:3]); even != 3 || odd != 4 || !slices.Equal(values, []float64{9, 1, 4, 2}) {
		t.Errorf("got %v and %v, and then %v", even, odd, values)
	}
}

func TestPercentilesKeepThreeDigits(t *testing.T) {
	for d := time.Duration(1); d < 30*24*time.Hour; d += d/3 + 1 {
		h := NewHistogram(Fine)
		h.Record(d)
		if got, want := h.PercentileUs(50), float64(d)/1e3; got < want || got > want*1.001 {
			t.Fatalf("%v comes back as %v us", d, got)
		}
	}
}
