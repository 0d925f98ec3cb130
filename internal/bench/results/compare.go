package results

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/ferry-xfer/ferry/internal/base/stats"
)

// A Difference is one row of two runs. Its JSON names are a public format.
type Difference struct {
	Row    string `json:"row"`
	Figure string `json:"figure"`
	A      Sample `json:"a"`
	B      Sample `json:"b"`
	// Ratio is B's figure over A's.
	Ratio   float64 `json:"ratio,omitempty"`
	Verdict string  `json:"verdict"`

	labels []string
	rows   [2][]record
}

// A Sample is one run's figure for a row. It is empty if the run lacks the row.
type Sample struct {
	Mean float64 `json:"mean,omitempty"`
	// Stddev is nil if the file does not say.
	Stddev *float64 `json:"stddev,omitempty"`
	Runs   int      `json:"runs"`
}

// A Comparison sets two runs side by side.
type Comparison struct {
	Differences []*Difference
	runs        [2]*Run
	kind        *kind
	keys        []column
}

// Compare matches rows by their sizes, and by any setting that tells rows of one size apart.
func Compare(a, b *Run) (*Comparison, error) {
	if a.kind != b.kind {
		return nil, fmt.Errorf("%s measures %s, and %s measures %s", a.name, a.kind.title, b.name, b.kind.title)
	}
	c := &Comparison{runs: [2]*Run{a, b}, kind: a.kind}
	for _, name := range settings {
		if a.variesAtOneSize(name) || b.variesAtOneSize(name) {
			c.keys = append(c.keys, column{field: name, heading: name})
		}
	}
	c.keys = append(c.keys, c.kind.keys...)

	byRow := map[string]*Difference{}
	for side, run := range c.runs {
		for _, r := range run.records {
			var exact, labels []string
			for _, key := range c.keys {
				exact, labels = append(exact, key.field+"="+r[key.field]), append(labels, key.of(r))
			}
			row := strings.Join(exact, " ")
			if byRow[row] == nil {
				byRow[row] = &Difference{Row: row, Figure: c.kind.metric.field, labels: labels}
				c.Differences = append(c.Differences, byRow[row])
			}
			byRow[row].rows[side] = append(byRow[row].rows[side], r)
		}
	}
	for _, d := range c.Differences {
		d.evaluate(c.kind)
	}
	if !slices.ContainsFunc(c.Differences, func(d *Difference) bool { return d.A.Runs > 0 && d.B.Runs > 0 }) {
		return nil, fmt.Errorf("the runs have no row in common: %s begins with %s, and %s ends with %s",
			a.name, c.Differences[0].Row, b.name, c.Differences[len(c.Differences)-1].Row)
	}
	return c, nil
}

func (r *Run) variesAtOneSize(setting string) bool {
	bySize := map[string]string{}
	for _, row := range r.records {
		var size string
		for _, key := range r.kind.keys {
			size += row[key.field] + " "
		}
		if earlier, seen := bySize[size]; seen && earlier != row[setting] {
			return true
		}
		bySize[size] = row[setting]
	}
	return false
}

// values returns the different ones that a field has.
func (r *Run) values(name string) []string { return valuesOf(r.records, name) }

func valuesOf(records []record, name string) (values []string) {
	seen := map[string]bool{}
	for _, r := range records {
		if value := r[name]; !seen[value] {
			seen[value], values = true, append(values, value)
		}
	}
	return values
}

func (d *Difference) evaluate(k *kind) {
	d.A, d.B = sampleOf(d.rows[0], k), sampleOf(d.rows[1], k)
	if d.A.Mean > 0 {
		d.Ratio = d.B.Mean / d.A.Mean
	}
	switch gain := d.B.Mean - d.A.Mean; {
	case d.B.Runs == 0:
		d.Verdict = "only in A"
	case d.A.Runs == 0:
		d.Verdict = "only in B"
	case d.A.Stddev == nil || d.B.Stddev == nil:
		d.Verdict = "noise unknown"
	case math.Abs(gain) <= 2*math.Hypot(*d.A.Stddev, *d.B.Stddev):
		d.Verdict = "within noise"
	case (gain < 0) == k.lowerIsBetter:
		d.Verdict = "B is faster"
	default:
		d.Verdict = "B is slower"
	}
}

// sampleOf takes as the noise the larger of that between runs and that within them.
func sampleOf(rows []record, k *kind) Sample {
	between := spreadOf(rows, k.metric.field)
	s := Sample{Mean: between.Mean, Runs: between.Count}
	// Exactly none is the mark of a single round, or of one run that is in the file twice.
	if noise := max(between.Deviation(), spreadOf(rows, k.noise).Mean); noise > s.Mean*1e-12 {
		s.Stddev = &noise
	}
	return s
}

func spreadOf(rows []record, name string) (spread stats.Spread) {
	for _, r := range rows {
		spread.Record(r.number(name))
	}
	return spread
}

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
			notes = append(notes, fmt.Sprintf("%s (%s) is not Ferry's real speed.", label, build))
		}
	}
	return notes
}
