package bench

import (
	"runtime/debug"
	"slices"
	"strings"
)

// A Row is the result for one block size and batch size. Its JSON names are a public format.
type Row struct {
	BlockSize int `json:"block_size"`
	BatchSize int `json:"batch_size"`

	Requests      int64   `json:"requests"`
	Bytes         int64   `json:"bytes"`
	Seconds       float64 `json:"seconds"`
	GBps          float64 `json:"gbps"`
	LatencyMeanUs float64 `json:"latency_mean_us"`
	LatencyP50Us  float64 `json:"latency_p50_us"`
	LatencyP99Us  float64 `json:"latency_p99_us"`
	Path          string  `json:"path"`
	Verified      bool    `json:"verified"`

	Backend string `json:"backend,omitempty"`
	Op      string `json:"op_type"`
	Layout  string `json:"layout"`
	Memory  string `json:"memory"`
	Threads int64  `json:"num_threads"`
	Depth   int64  `json:"pipeline_depth"`

	Baseline          string  `json:"baseline,omitempty"`
	BaselineGBps      float64 `json:"baseline_gbps,omitempty"`
	BaselineLatencyUs float64 `json:"baseline_latency_us,omitempty"`
	Ratio             float64 `json:"ratio,omitempty"`
	RoundTrips        float64 `json:"round_trips,omitempty"`

	SlowBuild string `json:"slow_build,omitempty"`
}

func newRow(c *Config, sh shape, t *tally) Row {
	return Row{
		BlockSize: sh.Block, BatchSize: sh.Batch,
		Requests: t.requests, Bytes: t.bytes, Seconds: t.wall.Seconds(),
		GBps:          float64(t.bytes) / float64(t.wall), // bytes a nanosecond
		LatencyMeanUs: t.meanLatency() / 1e3,
		LatencyP50Us:  float64(t.latencies.ValueAtQuantile(50)) / 1e3,
		LatencyP99Us:  float64(t.latencies.ValueAtQuantile(99)) / 1e3,
		Path:          t.path, Verified: c.Check,
		Op: c.Op, Layout: c.Layout, Memory: c.Memory, Threads: c.Threads, Depth: c.Depth,
		SlowBuild: SlowBuild(),
	}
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

// SlowBuild names whatever about this binary makes its figures worthless.
func SlowBuild() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		return slowBuild(build.Settings)
	}
	return ""
}

func slowBuild(settings []debug.BuildSetting) string {
	var reasons []string
	for _, setting := range settings {
		switch setting.Key {
		case "-race", "-asan", "-msan", "-cover":
			reasons = append(reasons, setting.Key[1:]+" build")
		case "-gcflags":
			flags := strings.FieldsFunc(setting.Value, func(r rune) bool { return r == ' ' || r == '=' })
			if slices.Contains(flags, "-N") || slices.Contains(flags, "-l") {
				reasons = append(reasons, "unoptimised build")
			}
		}
	}
	return strings.Join(reasons, ", ")
}
