package groupbench

import (
	"fmt"
	"io"
	"slices"
	"strings"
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

// A Reporter prints each row as soon as it is measured.
type Reporter struct {
	Out     io.Writer
	Notices *bench.Notices
	// Encode, if it is not nil, takes each row in place of the table.
	Encode  func(row any) error
	Command string // for every row
	Rows    []Row  // so far
}

func (r *Reporter) row(c *Config, row Row) error {
	r.Notices.Fallback(row.Fallback)
	r.Notices.Encryption(row.Path, row.Encrypted)
	row.Command, row.Machine = r.Command, bench.ThisMachine()
	r.Rows = append(r.Rows, row)
	if r.Encode != nil {
		return r.Encode(row)
	}
	var headings, cells string
	for _, column := range columns(c.Operation, row) {
		headings += fmt.Sprintf("%*s", column.width, column.heading)
		cells += fmt.Sprintf("%*s", column.width, column.cell)
	}
	cells += bench.Caveat(row.SlowBuild)
	if len(r.Rows) == 1 {
		cells = title(row) + "\n\n" + headings + "\n" + cells
	}
	_, err := fmt.Fprintln(r.Out, cells)
	return err
}

func title(row Row) string {
	settings := []string{fmt.Sprintf("%s: ranks %d, hosts %d", row.Operation, row.Ranks, row.Hosts)}
	if row.Type != "" {
		settings = append(settings, "type "+row.Type)
	}
	if row.Op != "" {
		settings = append(settings, "op "+row.Op)
	}
	if row.Root != nil {
		settings = append(settings, fmt.Sprint("root ", *row.Root))
	}
	if row.InPlace {
		settings = append(settings, "in place")
	}
	return strings.Join(settings, ", ")
}

type column struct {
	width         int
	heading, cell string
}

func columns(o Operation, row Row) []column {
	figure := func(heading string, value float64) column { return column{14, heading, fmt.Sprintf(" %.3f", value)} }
	size := column{11, "Size (B)", fmt.Sprint(row.Size)}
	average, least, most := figure("Avg (us)", row.LatencyUs), figure("Min (us)", row.LatencyMinUs), figure("Max (us)", row.LatencyMaxUs)
	iterations, path := column{12, "Iterations", fmt.Sprint(row.Iterations)}, column{9, "Path", row.Path}
	verified := column{10, "Verified", "no"}
	if row.Verified {
		verified.cell = "yes"
	}
	switch o {
	case PingPong:
		return []column{size, figure("One way (us)", row.LatencyUs), figure("GB/s", row.BusGBPerS), iterations, path, verified}
	case Barrier:
		return []column{average, least, most, iterations, path}
	}
	return []column{size, average, least, most, figure("Alg GB/s", row.AlgGBPerS), figure("Bus GB/s", row.BusGBPerS), iterations, path, verified}
}
