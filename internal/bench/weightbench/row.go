package weightbench

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/bench"
)

// A Row is the result of a run. Its JSON names are a public format.
type Row struct {
	Model      string `json:"model"`
	Tensors    int    `json:"tensors"`
	ModelBytes int64  `json:"model_bytes"`
	// These two are the most that any one update moved: out of the trainer, and into the receivers.
	PublisherBytes int64 `json:"publisher_bytes"`
	ReceivedBytes  int64 `json:"received_bytes"`

	Updates        int     `json:"updates"`
	Seconds        float64 `json:"seconds"` // the median
	MinSeconds     float64 `json:"min_seconds"`
	MaxSeconds     float64 `json:"max_seconds"`
	FirstSeconds   float64 `json:"first_seconds"`
	PublishSeconds float64 `json:"publish_seconds"`
	GBps           float64 `json:"gbps"`
	GBpsStddev     float64 `json:"gbps_stddev,omitempty"`

	Path      string `json:"path"`
	Encrypted bool   `json:"encrypted"`
	Fallback  string `json:"fallback,omitempty"`
	Verified  bool   `json:"verified"`

	TP               int64  `json:"tp"`
	ReceiverTP       int64  `json:"receiver_tp"`
	Receivers        int64  `json:"receivers"`
	Sharding         string `json:"sharding"`
	ReceiverSharding string `json:"receiver_sharding"`
	Memory           string `json:"memory"`
	Spare            bool   `json:"spare"`
	Hosts            int    `json:"hosts"`
	Notes            string `json:"notes,omitempty"`

	SlowBuild string        `json:"slow_build,omitempty"`
	Command   string        `json:"command"`
	Machine   bench.Machine `json:"machine"`
}

// A step is one update, on all the ranks together.
type step struct {
	taken time.Duration
	outcome
}

func newStep(taken time.Duration, outcomes []outcome) step {
	s := step{taken: taken}
	for _, o := range outcomes {
		s.Publishing, s.PublisherBytes, s.Bytes = max(s.Publishing, o.Publishing), s.PublisherBytes+o.PublisherBytes, s.Bytes+o.Bytes
		s.Paths, s.Encrypted, s.Fallback = append(s.Paths, o.Paths...), s.Encrypted || o.Encrypted, cmp.Or(s.Fallback, o.Fallback)
	}
	s.Paths = distinct(s.Paths)
	return s
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// newRow is for a run whose every step has been verified.
func (p *Plan) newRow(first step, timed []step) Row {
	row := Row{
		Model: p.Model.Name, Tensors: len(p.tensors.Weights), ModelBytes: int64(p.tensors.bytes()),
		Updates: len(timed), FirstSeconds: first.taken.Seconds(), Verified: true,
		TP: p.TP, ReceiverTP: p.ReceiverTP, Receivers: p.Receivers, Sharding: p.Sharding, ReceiverSharding: p.ReceiverSharding,
		Memory: p.Memory, Spare: p.Spare, Hosts: p.hosts, Notes: p.notes, SlowBuild: bench.SlowBuild(), Machine: bench.ThisMachine(),
	}
	var paths []string
	for _, s := range append([]step{first}, timed...) {
		row.PublisherBytes, row.ReceivedBytes = max(row.PublisherBytes, s.PublisherBytes), max(row.ReceivedBytes, s.Bytes)
		paths, row.Encrypted, row.Fallback = append(paths, s.Paths...), row.Encrypted || s.Encrypted, cmp.Or(row.Fallback, s.Fallback)
	}
	row.Path = strings.Join(distinct(paths), "+")

	var seconds, publishing []float64
	var rates stats.Spread
	for _, s := range timed {
		seconds, publishing = append(seconds, s.taken.Seconds()), append(publishing, s.Publishing.Seconds())
		rates.Record(float64(row.ModelBytes) / 1e9 / s.taken.Seconds())
	}
	row.Seconds, row.MinSeconds, row.MaxSeconds = stats.Median(seconds), slices.Min(seconds), slices.Max(seconds)
	row.PublishSeconds, row.GBps, row.GBpsStddev = stats.Median(publishing), float64(row.ModelBytes)/1e9/row.Seconds, rates.Deviation()
	return row
}

// Text returns a heading and a line.
func (r Row) Text() []string {
	const format = "%10s %10s %10s %10s %8s %15s  %-8s %s"
	seconds := func(s float64) string { return fmt.Sprintf("%.4f", s) }
	return []string{
		fmt.Sprintf(format, "Seconds", "Fastest", "Slowest", "First", "GB/s", "Publisher sent", "Path", "Verified"),
		fmt.Sprintf(format, seconds(r.Seconds), seconds(r.MinSeconds), seconds(r.MaxSeconds), seconds(r.FirstSeconds), fmt.Sprintf("%.3f", r.GBps),
			fmt.Sprintf("%.2f copies", float64(r.PublisherBytes)/float64(r.ModelBytes)), r.Path, "yes"+bench.Caveat(r.SlowBuild)),
	}
}
