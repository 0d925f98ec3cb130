package results

// A kind is one benchmark's sort of row.
type kind struct {
	title string
	// keys tell one row of a run from another.
	keys []column
	// metric is the figure by which two runs are compared, and noise the field
	// that has its standard deviation.
	metric        column
	lowerIsBetter bool
	noise         string
	// Beside it goes the first of these that both runs have.
	beside []column
	table  []column
	charts func([]record) []chart
}

// A column is a field, and how a person reads it.
type column struct {
	field, heading string
	format         func(float64) string // nil for text
}

func (c column) of(r record) string {
	switch value := r[c.field]; {
	case c.field == "verified":
		return map[string]string{"true": "yes", "false": "no"}[value]
	case c.field == noiseColumn.field && r.number(c.field) == 0:
		return "" // a single round has no measure of it
	case c.format == nil || value == "":
		return value
	}
	return c.format(r.number(c.field))
}

var (
	blockColumn     = column{"block_size", "Block", BytesText}
	batchColumn     = column{"batch_size", "Batch", countText}
	tokensColumn    = column{"isl", "Tokens", countText}
	sizeColumn      = column{"size", "Size", BytesText}
	requestsColumn  = column{"requests", "Requests", countText}
	bandwidthColumn = column{"gbps", "GB/s", figureText}
	noiseColumn     = column{"gbps_stddev", "±", figureText}
	medianColumn    = column{"latency_p50_us", "P50", timeText}
	tailColumn      = column{"latency_p99_us", "P99", timeText}
	latencyColumn   = column{"latency_us", "Latency", timeText}
	busColumn       = column{"bus_gb_per_s", "Bus GB/s", figureText}
	modelColumn     = column{"model_bytes", "Model", BytesText}
	updateColumn    = column{"seconds", "Update", func(seconds float64) string { return timeText(seconds * 1e6) }}
	pathColumn      = column{"path", "Path", nil}
	verifiedColumn  = column{"verified", "Verified", nil}
)

var (
	copies = &kind{
		title: "copies", keys: []column{blockColumn, batchColumn},
		metric: bandwidthColumn, noise: "gbps_stddev",
		beside: []column{medianColumn, {"block_latency_us", "Avg Lat.", timeText}},
		table: []column{
			blockColumn, batchColumn, bandwidthColumn, noiseColumn, medianColumn, tailColumn,
			{"baseline", "Baseline", nil},
			{"baseline_gbps", "Its GB/s", figureText},
			{"baseline_latency_us", "Its time", timeText},
			{"ratio", "Ratio", ratioText},
			{"cpu_seconds_per_gb", "CPU s/GB", figureText},
			{"baseline_cpu_seconds_per_gb", "Baseline's CPU s/GB", figureText},
			requestsColumn, pathColumn, verifiedColumn,
		},
		charts: copyCharts,
	}
	prompts = &kind{
		title: "KV prompts", keys: []column{tokensColumn},
		metric: bandwidthColumn, noise: "gbps_stddev", beside: []column{medianColumn},
		table: []column{
			tokensColumn,
			{"block_size", "Piece", BytesText},
			{"batch_size", "Pieces", countText},
			medianColumn, tailColumn,
			{"prep_mean_us", "Preparing", timeText},
			bandwidthColumn, noiseColumn, requestsColumn, pathColumn, verifiedColumn,
		},
		charts: promptCharts,
	}
	replays = &kind{
		title: "a KV trace", keys: []column{requestsColumn},
		metric: tailColumn, lowerIsBetter: true, beside: []column{medianColumn},
		table: []column{
			requestsColumn,
			{"bytes", "Moved", BytesText},
			{"offered_gbps", "Offered GB/s", figureText},
			bandwidthColumn, medianColumn,
			{"latency_p90_us", "P90", timeText},
			tailColumn,
			{"latency_max_us", "Longest", timeText},
			{"queue_p99_us", "P99 queueing", timeText},
			pathColumn, verifiedColumn,
		},
		charts: traceCharts,
	}
	updates = &kind{
		title: "updates of weights", keys: []column{modelColumn},
		metric: bandwidthColumn, noise: "gbps_stddev", beside: []column{updateColumn},
		table: []column{
			modelColumn,
			{"tensors", "Tensors", countText},
			updateColumn, bandwidthColumn, noiseColumn,
			{"publisher_bytes", "Publisher sent", BytesText},
			{"updates", "Updates", countText},
			pathColumn, verifiedColumn,
		},
		charts: updateCharts,
	}
	collectives = &kind{
		title: "messages or collectives", keys: []column{sizeColumn},
		metric: latencyColumn, lowerIsBetter: true, beside: []column{busColumn},
		table: []column{
			sizeColumn, latencyColumn,
			{"latency_min_us", "Fastest rank", timeText},
			{"latency_max_us", "Slowest rank", timeText},
			{"alg_gb_per_s", "Algorithm GB/s", figureText},
			busColumn,
			{"iterations", "Calls", countText},
			pathColumn, verifiedColumn,
		},
		charts: collectiveCharts,
	}
)

func kindOf(r record) *kind {
	switch {
	case r["operation"] != "":
		return collectives
	case r["model_bytes"] != "":
		return updates
	case r["trace"] != "":
		return replays
	case r["model"] != "":
		return prompts
	}
	return copies
}

// settings are the fields that say what was measured. Nothing else is taken from nixlbench's account of its
// configuration, which has secrets in it.
var settings = []string{
	"operation", "ranks", "hosts", "type", "op", "root", "in_place",
	"model", "trace", "speed", "tp", "decode_tp", "page_size", "kv_cache_dtype", "kv_layout", "share",
	"receiver_tp", "receivers", "sharding", "receiver_sharding", "spare",
	"op_type", "backend", "path", "encrypted", "layout", "memory", "initiator_seg_type", "target_seg_type",
	"scheme", "mode", "num_initiator_dev", "num_target_dev", "num_threads", "pipeline_depth", "notify",
}

// figures are the fields, other than keys, that a comparison reads as numbers.
var figures = []string{"gbps", "gbps_stddev", "latency_p50_us", "latency_p99_us", "block_latency_us", "latency_us", "bus_gb_per_s", "speed", "seconds"}
