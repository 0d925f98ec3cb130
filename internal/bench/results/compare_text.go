package results

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// Lines returns the comparison for a person to read.
func (c *Comparison) Lines() []string {
	metric, beside := c.kind.metric, c.beside()
	var headings []string
	for _, key := range c.keys {
		headings = append(headings, key.heading)
	}
	headings = append(headings, "A: "+metric.heading, "Noise", "B: "+metric.heading, "Noise", "B / A")
	if beside != nil {
		headings = append(headings, "A: "+beside.heading, "B: "+beside.heading)
	}

	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%s\t  Verdict\n", strings.Join(headings, "\t"))
	for _, d := range c.Differences {
		cells := slices.Concat(d.labels, d.A.cells(metric), d.B.cells(metric), []string{""})
		if d.Ratio > 0 {
			cells[len(cells)-1] = ratioText(d.Ratio)
		}
		for _, rows := range d.rows {
			if beside != nil && len(rows) > 0 {
				cells = append(cells, beside.format(spreadOf(rows, beside.field).Mean))
			} else if beside != nil {
				cells = append(cells, "")
			}
		}
		fmt.Fprintf(table, "%s\t  %s\n", strings.Join(cells, "\t"), d.Verdict)
	}
	_ = table.Flush() // a Builder cannot fail
	return slices.Concat([]string{"A: " + c.runs[0].name, "B: " + c.runs[1].name, ""}, strings.Split(text.String(), "\n"), c.Notes())
}

func (s Sample) cells(metric column) []string {
	switch {
	case s.Runs == 0:
		return []string{"", ""}
	case s.Stddev == nil || s.Mean == 0:
		return []string{metric.format(s.Mean), "?"}
	}
	return []string{metric.format(s.Mean), fmt.Sprintf("±%.1f%%", 100**s.Stddev/s.Mean)}
}

func (c *Comparison) beside() *column {
	for _, candidate := range c.kind.beside {
		if !slices.Contains(slices.Concat(c.runs[0].values(candidate.field), c.runs[1].values(candidate.field)), "") {
			return &candidate
		}
	}
	return nil
}

// Notes returns what a reader must know to trust the verdicts.
func (c *Comparison) Notes() (notes []string) {
	for _, name := range slices.Concat(settings, []string{"machine.cpu", "machine.cores", "machine.system"}) {
		a, b := strings.Join(present(c.runs[0].values(name)), " or "), strings.Join(present(c.runs[1].values(name)), " or ")
		if a != "" && b != "" && !strings.EqualFold(a, b) {
			notes = append(notes, fmt.Sprintf("%s is %s in A, and %s in B.", name, a, b))
		}
	}
	for side, run := range c.runs {
		label, fewest, unknown := string(rune('A'+side)), 0, false
		for _, d := range c.Differences {
			if s := [...]Sample{d.A, d.B}[side]; s.Runs > 0 {
				fewest, unknown = min(cmp.Or(fewest, s.Runs), s.Runs), unknown || s.Stddev == nil
			}
		}
		switch {
		case unknown:
			notes = append(notes, label+" has rows with no measure of noise, so their differences may be chance. Append several runs to the file to get one.")
		case fewest == 1:
			notes = append(notes, label+"'s noise is the standard deviation within one run. Runs differ by more: append several to the file to count that.")
		default:
			notes = append(notes, fmt.Sprintf("%s's noise is the standard deviation over %d runs, or within them if that is larger.", label, fewest))
		}
		if build := slices.Max(run.values("slow_build")); build != "" {
			notes = append(notes, fmt.Sprintf("%s is from a %s, and is not Ferry's real speed.", label, build))
		}
	}
	return notes
}
