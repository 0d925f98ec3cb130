package groupbench

import (
	"slices"
	"time"

	"github.com/ferry-xfer/ferry/internal/bench"
)

// A Row is the result for one size. Its JSON names are a public format.
type Row struct {
	Operation string `json:"operation"`
	Ranks     int    `json:"ranks"`
	Hosts     int    `json:"hosts"`
	Size      int64  `json:"size"`

	Iterations   int64   `json:"iterations"`
	LatencyUs    float64 `json:"latency_us"`
	LatencyMinUs float64 `json:"latency_min_us"`
	LatencyMaxUs float64 `json:"latency_max_us"`
	AlgGBPerS    float64 `json:"alg_gb_per_s"`
	BusGBPerS    float64 `json:"bus_gb_per_s"`
	Path         string  `json:"path"`
	Encrypted    bool    `json:"encrypted"`
	Fallback     string  `json:"fallback,omitempty"`
	Verified     bool    `json:"verified"`

	Type    string `json:"type,omitempty"`
	Op      string `json:"op,omitempty"`
	Root    *int   `json:"root,omitempty"`
	InPlace bool   `json:"in_place,omitempty"`

	SlowBuild string        `json:"slow_build,omitempty"`
	Command   string        `json:"command"`
	Machine   bench.Machine `json:"machine"`
}

// newRow takes the time that each rank spent in its calls.
func newRow(c *Config, size, calls int64, spent []time.Duration) Row {
	if c.Operation == PingPong {
		spent = []time.Duration{spent[0] / 2} // only rank 0 sees whole round trips
	}
	var total time.Duration
	for _, own := range spent {
		total += own
	}
	microsecondsEach := func(d time.Duration) float64 { return float64(d) / float64(calls) / 1e3 }
	row := Row{
		Operation: c.Operation.Name, Ranks: c.Ranks, Size: size, Iterations: calls,
		LatencyUs:    microsecondsEach(total) / float64(len(spent)),
		LatencyMinUs: microsecondsEach(slices.Min(spent)),
		LatencyMaxUs: microsecondsEach(slices.Max(spent)),
		Verified:     c.Check, Type: c.Type, Op: c.Op, InPlace: c.InPlace, SlowBuild: bench.SlowBuild(),
	}
	if total > 0 { // a coarse clock may not have ticked, and JSON has no infinity
		row.AlgGBPerS = float64(size) / row.LatencyUs / 1e3
		row.BusGBPerS = row.AlgGBPerS * c.Operation.busFactor(c.Ranks)
	}
	if c.Operation.Rooted() {
		row.Root = &c.Root
	}
	return row
}
