package groupbench

import (
	"fmt"
	"io"
	"strings"

	"github.com/ferry-xfer/ferry/internal/bench"
)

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
