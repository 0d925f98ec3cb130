package copybench

import (
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/ferry-xfer/ferry/internal/bench"
)

// A Reporter prints each row as soon as it is measured.
type Reporter struct {
	// Command is for every row.
	Command string
	// Format, if it is not nil, takes each row in place of the table.
	Format func(Row) error

	*bench.Notices
	out     io.Writer
	rows    []Row
	columns []column
}

// NewReporter returns one that prints a table. Anything that is not a result goes to notices.
func NewReporter(out, notices io.Writer) *Reporter {
	return &Reporter{Notices: bench.NewNotices(notices), out: out}
}

// Rows returns those so far.
func (r *Reporter) Rows() []Row { return r.rows }

// progress is drawn only between rounds, so that it costs them nothing.
func (r *Reporter) progress(row, rows int, sh shape, round int) {
	stage := fmt.Sprint("round ", round)
	if round == 0 {
		stage = "warming up"
	}
	r.Status(fmt.Sprintf("Row %d of %d, %s of %s: %s", row+1, rows, english.Plural(sh.Batch, "block", ""), humanize.IBytes(uint64(sh.Block)), stage))
}

func (r *Reporter) begin(c *Config, backend profile) error {
	total := c.poolSize * c.mostFlows()
	if c.TotalSize != bench.Auto && total > c.TotalSize {
		r.Notice("--total_buffer_size is raised to %d, so that no two requests in flight share a block", total)
	}
	if r.Format != nil {
		return nil
	}
	r.columns = columnsFor(c)
	title := fmt.Sprintf("%s between %s; layout %s, memory %s, pools of %d bytes, threads %d, depth %d",
		c.Op, backend.between, c.Layout, c.Memory, total, c.Threads, c.Depth)
	if c.InitiatorSegment != hostMemory || c.TargetSegment != hostMemory {
		title += fmt.Sprintf(", initiator in %s, target in %s", c.InitiatorSegment, c.TargetSegment)
	}
	if c.flows() > 1 {
		title += fmt.Sprintf(", %s %s with %d and %d devices", c.Scheme, c.Mode, c.InitiatorDevices, c.TargetDevices)
	}
	heading := layOut(r.columns, func(c column) string { return c.heading })
	_, err := fmt.Fprintf(r.out, "%s\n\n%s\n%s\n", title, heading, strings.Repeat("-", len(heading)))
	return err
}

func (r *Reporter) row(row Row) error {
	r.Status("")
	r.Fallback(row.Fallback)
	r.Encryption(row.Path, row.Encrypted)
	row.Command, row.Machine = r.Command, bench.ThisMachine()
	r.rows = append(r.rows, row)
	if r.Format != nil {
		return r.Format(row)
	}
	text := layOut(r.columns, func(c column) string { return c.cell(row) })
	_, err := fmt.Fprintln(r.out, text+bench.Caveat(row.SlowBuild))
	return err
}
