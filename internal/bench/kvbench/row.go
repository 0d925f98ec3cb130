package kvbench

import (
	"cmp"

	"github.com/ferry-xfer/ferry"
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

	SlowBuild string        `json:"slow_build,omitempty"`
	Command   string        `json:"command"`
	Machine   bench.Machine `json:"machine"`
}

func (p *Plan) newRow(tokens int64, t *totals, peer *ferry.Peer) Row {
	prompt := p.shape.loadOf(p.shape.pagesFor(max(tokens, 1)))
	row := Row{
		Model: p.Model.Name, BlockSize: int(prompt.bytes) / prompt.pieces, Regions: p.shape.regions(),
		Requests: t.requests, SplitRequests: t.split, Bytes: t.bytes, StateBytes: t.stateBytes,
		LatencyMeanUs: t.latency.Mean, PrepMeanUs: microseconds(t.preparing) / float64(t.requests),
		Path: t.path, Encrypted: peer.Encrypted(), Verified: p.Check,
		PrefillTP: p.PrefillTP, DecodeTP: p.DecodeTP, PageTokens: p.PageTokens, Type: p.Model.Type, Layout: p.Layout,
		Op: p.Op, Memory: p.Memory, Depth: 1, PoolTokens: p.capacity.tokens, Notes: p.Notes(),
		SlowBuild: bench.SlowBuild(), Machine: bench.ThisMachine(),
	}
	row.LatencyP50Us, row.LatencyP90Us, row.LatencyP99Us, row.LatencyMaxUs = t.latency.percentiles()
	if fallback := cmp.Or(t.fallback, peer.Fallback()); fallback != nil {
		row.Fallback = fallback.Error()
	}
	return row
}

func (p *Plan) promptRow(tokens int64, t *totals, peer *ferry.Peer) Row {
	row := p.newRow(tokens, t, peer)
	row.ISL, row.BatchSize = tokens, p.shape.loadOf(p.shape.pagesFor(tokens)).pieces
	row.took(t.latency.Mean * float64(t.latency.Count) / 1e6)
	row.GBpsStddev = row.GBps * t.latency.spread()
	return row
}

func (p *Plan) traceRow(t *totals, peer *ferry.Peer) Row {
	row := p.newRow(p.longest(), t, peer)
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
