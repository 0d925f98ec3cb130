package copybench

import (
	"fmt"
	"strings"
)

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
	return fmt.Sprintf("%.2f x %s (%.3f GB/s)", r.Ratio, r.Baseline, r.BaselineGBps)
}

// layOut keeps a space after a cell that is too wide.
func layOut(columns []column, text func(column) string) string {
	var line strings.Builder
	for _, c := range columns {
		fmt.Fprintf(&line, "%-*s", c.width, text(c)+" ")
	}
	return strings.TrimRight(line.String(), " ")
}
