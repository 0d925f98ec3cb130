package kvbench

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/bench"
)

// A Row is the result for one length of prompt, or for a whole trace. Its JSON names are a public format.
type Row struct {
	Model string `json:"model"`
	// ISL is the prompt's tokens, and BatchSize its pieces. A trace has neither. Where pieces differ, BlockSize is
	// their mean in the prompt, or in a trace's longest.
	ISL       int64   `json:"isl,omitempty"`
	Trace     string  `json:"trace,omitempty"`
	Speed     float64 `json:"speed,omitempty"`
	BlockSize int     `json:"block_size"`
	BatchSize int     `json:"batch_size,omitempty"`
	Regions   int     `json:"regions"`

	Requests      int64   `json:"requests"`
	SplitRequests int64   `json:"split_requests"`
	Bytes         int64   `json:"bytes"`
	StateBytes    int64   `json:"state_bytes,omitempty"` // of Bytes
	Seconds       float64 `json:"seconds"`
	GBps          float64 `json:"gbps"`
	GBpsStddev    float64 `json:"gbps_stddev,omitempty"`
	OfferedGBps   float64 `json:"offered_gbps,omitempty"`

	LatencyMeanUs float64 `json:"latency_mean_us"`
	LatencyP50Us  float64 `json:"latency_p50_us"`
	LatencyP90Us  float64 `json:"latency_p90_us"`
	LatencyP99Us  float64 `json:"latency_p99_us"`
	LatencyMaxUs  float64 `json:"latency_max_us"`
	PrepMeanUs    float64 `json:"prep_mean_us"`
	// The two parts of a latency, for a trace.
	QueueP50Us    float64 `json:"queue_p50_us,omitempty"`
	QueueP90Us    float64 `json:"queue_p90_us,omitempty"`
	QueueP99Us    float64 `json:"queue_p99_us,omitempty"`
	QueueMaxUs    float64 `json:"queue_max_us,omitempty"`
	TransferP50Us float64 `json:"transfer_p50_us,omitempty"`
	TransferP90Us float64 `json:"transfer_p90_us,omitempty"`
	TransferP99Us float64 `json:"transfer_p99_us,omitempty"`
	TransferMaxUs float64 `json:"transfer_max_us,omitempty"`

	Path      string `json:"path"`
	Encrypted bool   `json:"encrypted"`
	Fallback  string `json:"fallback,omitempty"`
	Verified  bool   `json:"verified"`

	PrefillTP  int64  `json:"tp"`
	DecodeTP   int64  `json:"decode_tp"`
	PageTokens int64  `json:"page_size"`
	Type       string `json:"kv_cache_dtype"`
	Layout     string `json:"kv_layout"`
	Op         string `json:"op_type"`
	Memory     string `json:"memory"`
	Depth      int64  `json:"pipeline_depth"`
	PoolTokens int64  `json:"pool_tokens"`
	// Notes say how the pools were scaled.
	Notes string `json:"notes,omitempty"`

	// Share is empty unless there is one for each request.
	Share string `json:"share,omitempty"`

	// Under a launcher, the figures above are those of all the pairs together. These lists have an item for each rank.
	Ranks     int       `json:"ranks,omitempty"`
	Hosts     int       `json:"hosts,omitempty"`
	RankRoles []string  `json:"rank_roles,omitempty"`
	RankHosts []string  `json:"rank_hosts,omitempty"`
	RankGPUs  []string  `json:"rank_gpus,omitempty"`
	RankPaths []string  `json:"rank_paths,omitempty"`
	RankBytes []int64   `json:"rank_bytes,omitempty"`
	RankGBps  []float64 `json:"rank_gbps,omitempty"`

	SlowBuild string        `json:"slow_build,omitempty"`
	Command   string        `json:"command"`
	Machine   bench.Machine `json:"machine"`
}

func (p *Plan) newRow(tokens int64, t *totals, pairs tallies) Row {
	prompt := p.shape.loadOf(p.shape.pagesFor(max(tokens, 1)))
	row := Row{
		Model: p.Model.Name, BlockSize: int(prompt.bytes) / prompt.pieces, Regions: p.shape.regions(),
		Requests: t.requests, SplitRequests: t.split, Bytes: t.bytes, StateBytes: t.stateBytes,
		LatencyMeanUs: t.latency.Mean, PrepMeanUs: microseconds(t.preparing) / float64(t.requests),
		Verified:  p.Check,
		PrefillTP: p.PrefillTP, DecodeTP: p.DecodeTP, PageTokens: p.PageTokens, Type: p.Model.Type, Layout: p.Layout,
		Op: p.Op, Memory: p.Memory, Depth: 1, PoolTokens: p.capacity.tokens, Notes: p.Notes(),
		SlowBuild: bench.SlowBuild(), Machine: bench.ThisMachine(),
	}
	row.LatencyP50Us, row.LatencyP90Us, row.LatencyP99Us, row.LatencyMaxUs = t.latency.percentiles()
	if t.fallback != nil {
		row.Fallback = t.fallback.Error()
	}
	row.Path, row.Encrypted = pairs.path(p.pairs), slices.ContainsFunc(p.pairs, func(pair pairing) bool { return pairs[pair.Ranks].Encrypted })
	if p.perRequest() {
		row.Share = p.Share
	}
	if p.launched {
		p.addRanks(&row, pairs)
	}
	return row
}

// addRanks gives each rank its bytes, over the time for which its busiest pair had a copy in flight.
func (p *Plan) addRanks(row *Row, pairs tallies) {
	row.Ranks, row.Hosts = len(p.sites), countHosts(p.sites)
	for rank, s := range p.sites {
		var bytes int64
		busy := time.Nanosecond
		for _, pair := range p.pairsOf(rank) {
			bytes, busy = bytes+pairs[pair.Ranks].Bytes, max(busy, pairs[pair.Ranks].Busy)
		}
		row.RankRoles, row.RankHosts = append(row.RankRoles, p.roleOf(rank).String()), append(row.RankHosts, s.Host.Name)
		row.RankBytes, row.RankGBps = append(row.RankBytes, bytes), append(row.RankGBps, float64(bytes)/float64(busy))
		row.RankPaths = append(row.RankPaths, cmp.Or(pairs.path(p.pairsOf(rank)), "none"))
		if s.gpu != nil {
			row.RankGPUs = append(row.RankGPUs, s.gpu.BusID)
		}
	}
}

// tallies has each pair's latest outcome, with Bytes and Busy added up.
type tallies map[[2]int]outcome

// path names every one that the pairs have taken.
func (t tallies) path(pairs []pairing) string {
	var paths []string
	for _, pair := range pairs {
		paths = append(paths, t[pair.Ranks].Path)
	}
	slices.Sort(paths)
	return strings.Join(slices.Compact(paths), "+")
}

func (p *Plan) promptRow(tokens int64, t *totals, pairs tallies) Row {
	row := p.newRow(tokens, t, pairs)
	row.ISL, row.BatchSize = tokens, p.shape.loadOf(p.shape.pagesFor(tokens)).pieces
	row.took(t.latency.Mean * float64(t.latency.Count) / 1e6)
	row.GBpsStddev = row.GBps * t.latency.spread()
	return row
}

func (p *Plan) traceRow(t *totals, pairs tallies) Row {
	row := p.newRow(p.longest(), t, pairs)
	row.Trace, row.Speed, row.Depth = p.Trace.name, p.Speed, p.Depth
	row.took(t.lastEnd.Seconds())
	if p.Trace.last > 0 {
		row.OfferedGBps = float64(t.bytes) / float64(p.Trace.last) * p.Speed
	}
	row.QueueP50Us, row.QueueP90Us, row.QueueP99Us, row.QueueMaxUs = t.queueing.percentiles()
	row.TransferP50Us, row.TransferP90Us, row.TransferP99Us, row.TransferMaxUs = t.transfer.percentiles()
	return row
}

func (r *Row) took(seconds float64) {
	r.Seconds, r.GBps = seconds, float64(r.Bytes)/1e9/cmp.Or(seconds, 1e-9) // a coarse clock may not have ticked
}

// totals add up some requests. Their size does not depend on how many.
type totals struct {
	requests, split, bytes int64
	stateBytes             int64 // of bytes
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
