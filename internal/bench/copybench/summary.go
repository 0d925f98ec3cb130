package copybench

import (
	"cmp"

	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/bench"
)

// A summary adds up a row's rounds.
type summary struct {
	total       *totals
	initiators  []totals // of which only the requests, the bytes and the wall time are kept
	rates       stats.Spread
	targetBytes int64
	fallback    string
}

func newSummary(initiators int) *summary {
	return &summary{total: newTotals(), initiators: make([]totals, initiators)}
}

func (s *summary) add(o outcome) {
	s.total.add(o.totals)
	s.total.Wall += o.Wall
	for i, own := range o.initiators {
		sum := &s.initiators[i]
		sum.Requests, sum.Bytes, sum.Wall = sum.Requests+own.Requests, sum.Bytes+own.Bytes, sum.Wall+own.Wall
	}
	s.rates.Record(gbps(o.Bytes, o.Wall))
	s.targetBytes += o.targetBytes
	s.fallback = cmp.Or(s.fallback, o.fallback)
}

// row takes the number of batches in a request of rank 0's.
func (s *summary) row(c *Config, sh shape, backend profile, batches int) Row {
	t, first := s.total, s.initiators[0]
	blocksPerThread := float64(first.Requests) / float64(min(c.Threads, first.Requests)) * float64(sh.Batch*batches)
	row := Row{
		BlockSize: sh.Block, BatchSize: sh.Batch,
		Requests: t.Requests, Bytes: t.Bytes, TargetBytes: s.targetBytes, Seconds: t.Wall.Seconds(),
		GBps: gbps(t.Bytes, t.Wall), GBpsStddev: s.rates.Deviation(), Rounds: s.rates.Count,

		LatencyMeanUs: t.Latency.MeanUs(), LatencyP50Us: t.Latency.PercentileUs(50),
		LatencyP99Us: t.Latency.PercentileUs(99), LatencyP999Us: t.Latency.PercentileUs(99.9),
		BlockLatencyUs: float64(first.Wall) / 1e3 / blocksPerThread,
		PrepMeanUs:     t.Prep.MeanUs(), PrepP99Us: t.Prep.PercentileUs(99),
		PostMeanUs: t.Post.MeanUs(), PostP99Us: t.Post.PercentileUs(99),
		TxMeanUs: t.Tx.MeanUs(), TxP99Us: t.Tx.PercentileUs(99),

		CPUSecondsPerGB: float64(t.CPU) / float64(max(t.Bytes, 1)), // nanoseconds a byte
		Path:            t.Path, Encrypted: t.Encrypted, Fallback: s.fallback, Verified: c.Check,

		Backend: backend.backend, Op: c.Op, Layout: c.Layout, Memory: c.Memory, Threads: c.Threads, Depth: c.Depth, Notify: c.Notify,
		InitiatorSegment: c.InitiatorSegment, Scheme: c.Scheme, Mode: c.Mode,
		InitiatorDevices: c.InitiatorDevices, TargetDevices: c.TargetDevices,
		SlowBuild: bench.SlowBuild(),
	}
	if !backend.passive {
		row.TargetSegment = c.TargetSegment
	}
	if len(s.initiators) > 1 {
		for _, own := range s.initiators {
			row.InitiatorGBps = append(row.InitiatorGBps, gbps(own.Bytes, own.Wall))
		}
	}
	return row
}

// compare adds a baseline that takes the given nanoseconds, and Ferry's speed as a multiple of its own.
func (r *Row) compare(base baseline, nanoseconds, ratio float64) {
	r.Baseline, r.Ratio = base.name, ratio
	if base.isRoundTrip {
		r.BaselineLatencyUs, r.RoundTrips = nanoseconds/1e3, 1/ratio
	} else {
		r.BaselineGBps = float64(r.BlockSize*r.BatchSize) / nanoseconds
	}
}
