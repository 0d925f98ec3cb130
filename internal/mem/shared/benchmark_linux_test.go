package shared

import (
	"errors"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/hostmem"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkFirstTouch fills a new block of 1 GiB in order, in turn with private memory on huge pages.
func BenchmarkFirstTouch(b *testing.B) {
	const size = 1 << 30
	fill := func(memory []byte) float64 {
		start := time.Now()
		clear(memory)
		return time.Since(start).Seconds()
	}
	var seconds, ratios []float64
	for b.Loop() {
		block, private := Must(Alloc(size)), Must(hostmem.Alloc(size))
		took := fill(block.Memory)
		seconds, ratios = append(seconds, took), append(ratios, took/fill(private))
		Check(b, errors.Join(block.Free(), hostmem.Free(private)))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(seconds), "s/GiB")
	b.ReportMetric(stats.Median(ratios), "x-private")
}
