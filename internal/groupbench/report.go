package groupbench

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/ferry-xfer/ferry/internal/bench"
)

// A Reporter prints each row as soon as it is measured.
type Reporter struct {
	out, notices io.Writer
	json, begun  bool
	lastFallback string
}

// NewReporter returns one for the format "text" or "json". Anything that is not a result goes to notices.
func NewReporter(format string, out, notices io.Writer) (*Reporter, error) {
	return &Reporter{out: out, notices: notices, json: format == "json"}, bench.OneOf("format", format, "text", "json")
}

func (r *Reporter) row(c *Config, row Row) error {
	if row.Fallback != "" && row.Fallback != r.lastFallback {
		r.lastFallback = row.Fallback
		fmt.Fprintln(r.notices, "Not on the preferred path:", row.Fallback)
	}
	if r.json {
		return json.NewEncoder(r.out).Encode(row)
	}
	var headings, cells string
	for _, column := range columns(c.Operation, row) {
		headings += fmt.Sprintf("%*s", column.width, column.heading)
		cells += fmt.Sprintf("%*s", column.width, column.cell)
	}
	if row.SlowBuild != "" {
		cells += "  [" + row.SlowBuild + ": not Ferry's real speed]"
	}
	if !r.begun {
		r.begun, cells = true, title(row)+"\n\n"+headings+"\n"+cells
	}
	_, err := fmt.Fprintln(r.out, cells)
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
