package kvbench

import (
	"cmp"
	"math"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/stats"
)

// totals add up some requests. Their size does not depend on how many.
type totals struct {
	requests, split, bytes int64
	stateBytes             int64 // of bytes
	path                   string
	fallback               error // the first request's to have one
	// latency is from when a request was due until it ended: queueing and then transfer.
	latency, queueing, transfer *times
	preparing                   time.Duration
	lastEnd                     time.Duration
}

func newTotals() *totals {
	return &totals{latency: newTimes(), queueing: newTimes(), transfer: newTimes()}
}

func (t *totals) record(p *prompt, ended time.Duration) {
	t.requests++
	t.latency.add(ended - p.due)
	t.queueing.add(p.begun - p.due)
	t.transfer.add(ended - p.begun)
	t.preparing += p.preparing
	t.lastEnd = max(t.lastEnd, ended)
}

// times holds durations, and answers in microseconds.
type times struct {
	stats.Spread
	histogram stats.Histogram
	longest   time.Duration
}

func newTimes() *times { return &times{histogram: stats.NewHistogram(stats.Fine)} }

func (t *times) add(d time.Duration) {
	t.Record(microseconds(d))
	t.histogram.Record(d)
	t.longest = max(t.longest, d)
}

// percentiles go by the nearest rank, so that the 90th of ten prompts is not simply the longest.
func (t *times) percentiles() (p50, p90, p99, longest float64) {
	at := func(percent float64) float64 {
		rank := max(int64(math.Round(float64(t.Count)*percent/100)), 1)
		return microseconds(min(t.histogram.At(rank-1), t.longest))
	}
	return at(50), at(90), at(99), microseconds(t.longest)
}

// spread is the standard deviation as a fraction of the mean.
func (t *times) spread() float64 { return t.Deviation() / cmp.Or(t.Mean, 1) }

func microseconds(d time.Duration) float64 { return float64(d) / 1e3 }
