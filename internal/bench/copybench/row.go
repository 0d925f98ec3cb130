package copybench

import (
	"cmp"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/bench"
)

// A Row is the result for one block size and batch size, with all that is needed to repeat it. The result of a
// run is its rows, and --format json prints one on each line. The JSON names are a public format, and docs/reference/bench.md
// has every formula.
type Row struct {
	BlockSize int `json:"block_size"`
	BatchSize int `json:"batch_size"`

	Requests int64   `json:"requests"`
	Bytes    int64   `json:"bytes"`
	Seconds  float64 `json:"seconds"`
	GBps     float64 `json:"gbps"`
	// GBpsStddev is the standard deviation of the rounds' bandwidths: the noise. It is zero if there is one round.
	GBpsStddev float64 `json:"gbps_stddev"`
	Rounds     int     `json:"rounds"`
	// InitiatorGBps is each initiating process's own bandwidth, if there are several.
	InitiatorGBps []float64 `json:"initiator_gbps,omitempty"`
	// TargetBytes is the targets' own count of Bytes. It is absent where no target's processor sees them.
	TargetBytes int64 `json:"target_bytes,omitempty"`

	// These are of whole requests.
	LatencyMeanUs float64 `json:"latency_mean_us"`
	LatencyP50Us  float64 `json:"latency_p50_us"`
	LatencyP99Us  float64 `json:"latency_p99_us"`
	LatencyP999Us float64 `json:"latency_p999_us"`

	// These are nixlbench's columns, from "Avg Lat." on.
	BlockLatencyUs float64 `json:"block_latency_us"`
	PrepMeanUs     float64 `json:"prep_mean_us"`
	PrepP99Us      float64 `json:"prep_p99_us"`
	PostMeanUs     float64 `json:"post_mean_us"`
	PostP99Us      float64 `json:"post_p99_us"`
	TxMeanUs       float64 `json:"tx_mean_us"`
	TxP99Us        float64 `json:"tx_p99_us"`

	CPUSecondsPerGB float64 `json:"cpu_seconds_per_gb"`
	Path            string  `json:"path"`
	// Encrypted says that some of the links to the targets are.
	Encrypted bool `json:"encrypted"`
	// Fallback is why the bytes did not take the preferred path, or were not
	// zero-copy.
	Fallback string `json:"fallback,omitempty"`
	Verified bool   `json:"verified"`

	Baseline                string  `json:"baseline,omitempty"`
	BaselineGBps            float64 `json:"baseline_gbps,omitempty"`
	BaselineLatencyUs       float64 `json:"baseline_latency_us,omitempty"`
	BaselineCPUSecondsPerGB float64 `json:"baseline_cpu_seconds_per_gb,omitempty"`
	Ratio                   float64 `json:"ratio,omitempty"`
	RoundTrips              float64 `json:"round_trips,omitempty"`

	Backend          string `json:"backend,omitempty"`
	Op               string `json:"op_type"`
	Layout           string `json:"layout"`
	Memory           string `json:"memory"`
	InitiatorSegment string `json:"initiator_seg_type"`
	TargetSegment    string `json:"target_seg_type,omitempty"`
	Scheme           string `json:"scheme"`
	Mode             string `json:"mode"`
	InitiatorDevices int64  `json:"num_initiator_dev"`
	TargetDevices    int64  `json:"num_target_dev"`
	Threads          int64  `json:"num_threads"`
	Depth            int64  `json:"pipeline_depth"`
	Notify           bool   `json:"notify,omitempty"`

	SlowBuild string `json:"slow_build,omitempty"`
	// Command is the command line, for a shell, with secrets left out and a configuration file's settings put in.
	Command string        `json:"command"`
	Machine bench.Machine `json:"machine"`
}

// totals add up some requests. Their size does not depend on how many.
type totals struct {
	Requests, Bytes int64
	Wall            time.Duration // for all threads together, so it is never a sum over threads
	CPU             time.Duration
	Path            string
	Encrypted       bool

	Latency, Prep, Post, Tx stats.Histogram
}

func newTotals() *totals {
	return &totals{
		Latency: stats.NewHistogram(stats.Fine), Prep: stats.NewHistogram(stats.Coarse),
		Post: stats.NewHistogram(stats.Coarse), Tx: stats.NewHistogram(stats.Coarse),
	}
}

// add adds all but the wall time, which depends on whether the two overlapped.
func (t *totals) add(other *totals) {
	t.Requests += other.Requests
	t.Bytes += other.Bytes
	t.CPU += other.CPU
	t.Path = joinPaths(t.Path, other.Path)
	t.Encrypted = t.Encrypted || other.Encrypted
	t.Latency.Add(other.Latency)
	t.Prep.Add(other.Prep)
	t.Post.Add(other.Post)
	t.Tx.Add(other.Tx)
}

// gbps is gigabytes a second, which is bytes a nanosecond.
func gbps(bytes int64, wall time.Duration) float64 { return float64(bytes) / float64(max(wall, 1)) }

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

// compare adds a baseline of the given cost, and Ferry's speed as a multiple of its own.
func (r *Row) compare(base baseline, each cost, ratio float64) {
	r.Baseline, r.Ratio = base.name, ratio
	if base.isRoundTrip {
		r.BaselineLatencyUs, r.RoundTrips = each.wall/1e3, 1/ratio
	} else {
		bytes := float64(r.BlockSize * r.BatchSize)
		r.BaselineGBps, r.BaselineCPUSecondsPerGB = bytes/each.wall, each.cpu/bytes
	}
}
