package copybench

import "github.com/ferry-xfer/ferry/internal/bench"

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

	Baseline          string  `json:"baseline,omitempty"`
	BaselineGBps      float64 `json:"baseline_gbps,omitempty"`
	BaselineLatencyUs float64 `json:"baseline_latency_us,omitempty"`
	Ratio             float64 `json:"ratio,omitempty"`
	RoundTrips        float64 `json:"round_trips,omitempty"`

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
