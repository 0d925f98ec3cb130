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

// nixlbenchLink is the GB/s that nixlbench takes every link to have.
const nixlbenchLink = 50

type column struct {
	heading string
	width   int
	cell    func(Row) string
}

func figure(heading string, width, decimals int, value func(Row) float64) column {
	return column{heading, width, func(r Row) string { return fmt.Sprintf("%.*f", decimals, value(r)) }}
}

// columnsFor begins with nixlbench's, as scripts expect them: the same headings, widths and decimals.
func columnsFor(c *Config) []column {
	columns := []column{
		figure("Block Size (B)", 20, 0, func(r Row) float64 { return float64(r.BlockSize) }),
		figure("Batch Size", 15, 0, func(r Row) float64 { return float64(r.BatchSize) }),
	}
	if c.Scheme == "pairwise" && c.initiators() > 1 {
		columns = append(columns,
			figure("B/W (GB/Sec)", 15, 6, func(r Row) float64 { return r.InitiatorGBps[0] }),
			figure("Aggregate B/W (GB/Sec)", 25, 6, aggregate),
			figure("Network Util (%)", 20, 6, func(r Row) float64 { return 100 * aggregate(r) / float64(c.initiators()*nixlbenchLink) }))
	} else {
		columns = append(columns, figure("B/W (GB/Sec)", 15, 6, func(r Row) float64 { return r.GBps }))
	}
	columns = append(columns,
		figure("Avg Lat. (us)", 15, 1, func(r Row) float64 { return r.BlockLatencyUs }),
		figure("Avg Prep (us)", 15, 1, func(r Row) float64 { return r.PrepMeanUs }),
		figure("P99 Prep (us)", 15, 1, func(r Row) float64 { return r.PrepP99Us }),
		figure("Avg Post (us)", 15, 1, func(r Row) float64 { return r.PostMeanUs }),
		figure("P99 Post (us)", 15, 1, func(r Row) float64 { return r.PostP99Us }),
		figure("Avg Tx (us)", 15, 1, func(r Row) float64 { return r.TxMeanUs }),
		figure("P99 Tx (us)", 15, 1, func(r Row) float64 { return r.TxP99Us }),

		figure("P50 Req (us)", 14, 2, func(r Row) float64 { return r.LatencyP50Us }),
		figure("P99 Req (us)", 14, 2, func(r Row) float64 { return r.LatencyP99Us }),
		figure("CPU (s/GB)", 12, 3, func(r Row) float64 { return r.CPUSecondsPerGB }),
		column{"Path", 8, func(r Row) string { return r.Path }},
		column{"Verified", 10, func(r Row) string { return map[bool]string{true: "yes", false: "no"}[r.Verified] }},
	)
	if c.Baseline {
		columns = append(columns, column{"Against the baseline", 0, comparison})
	}
	return columns
}

func aggregate(r Row) (sum float64) {
	for _, each := range r.InitiatorGBps {
		sum += each
	}
	return sum
}

func comparison(r Row) string {
	if r.RoundTrips > 0 {
		return fmt.Sprintf("%.2f %ss (%.3f us each)", r.RoundTrips, r.Baseline, r.BaselineLatencyUs)
	}
	figures := fmt.Sprintf("%.3f GB/s", r.BaselineGBps)
	if r.BaselineCPUSecondsPerGB > 0 {
		figures += fmt.Sprintf(", CPU %.3f s/GB", r.BaselineCPUSecondsPerGB)
	}
	return fmt.Sprintf("%.2f x %s (%s)", r.Ratio, r.Baseline, figures)
}

// layOut keeps a space after a cell that is too wide.
func layOut(columns []column, text func(column) string) string {
	var line strings.Builder
	for _, c := range columns {
		fmt.Fprintf(&line, "%-*s", c.width, text(c)+" ")
	}
	return strings.TrimRight(line.String(), " ")
}
