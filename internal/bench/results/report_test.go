package results

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func reportOn(t *testing.T, name string, rows ...row) string {
	path := filepath.Join(t.TempDir(), name)
	report := Must(NewReport(path))
	for _, r := range rows {
		report.Add(r)
	}
	Check(t, report.Save())
	return string(Must(os.ReadFile(path)))
}

func TestReportsHoldTextAsText(t *testing.T) {
	const markup = `</title><script>alert("&")</script>`
	for _, name := range []string{"run.html", "run.SVG"} {
		text := reportOn(t, name, row{
			Block: 4096, Batch: 1, GBps: 2, Median: 3, BaselineGBps: 4,
			Baseline: markup, Path: markup, Command: "ferry " + markup, Machine: machine{"Z80 " + markup},
		})
		for _, want := range []string{"ferry &lt;/title&gt;", "Z80 &lt;", "4 KiB: 2.00 GB/s", "4 KiB: 4.00 GB/s"} {
			if !strings.Contains(text, want) {
				t.Errorf("%s lacks %q", name, want)
			}
		}
		for _, unwanted := range []string{"<script", "src=", "href=", "url(", "NaN", "ZgotmplZ"} {
			if strings.Contains(text, unwanted) {
				t.Errorf("%s has %q", name, unwanted)
			}
		}
		if name == "run.SVG" {
			Check(t, xml.Unmarshal([]byte(text), new(struct{})))
		}
	}
}

func TestAReportIsCheckedFirstAndWrittenLast(t *testing.T) {
	dir := t.TempDir()
	WantError(t, ErrOf(NewReport(filepath.Join(dir, "run.pdf"))), nil, ".html")
	WantError(t, ErrOf(NewReport(filepath.Join(dir, "absent", "run.html"))), nil, "cannot write", "no such file")
	old := filepath.Join(dir, "old.html")
	Check(t, os.WriteFile(old, []byte("old"), 0o600))
	Check(t, Must(NewReport(old)).Save())
	Check(t, Must(NewReport(filepath.Join(dir, "new.html"))).Save())
	if left := Must(os.ReadDir(dir)); len(left) != 1 || string(Must(os.ReadFile(old))) != "old" {
		t.Errorf("a run with no rows changed the directory to %v", left)
	}
}

func TestPointsLieWhereTheAxesSay(t *testing.T) {
	rows := []record{recordOf(row{Block: 1024, GBps: 2, Median: 1}), recordOf(row{Block: 4096, GBps: 6, Median: 100})}
	for i, labels := range [][2]string{{"2", "6"}, {"1 µs", "100 µs"}} {
		c := copyCharts(rows)[i]
		for j, p := range c.Series[0].Points {
			if !slices.Contains(c.YTicks, tick{p.Y, labels[j]}) || c.XTicks[j] != (tick{p.X, blockColumn.of(rows[j])}) {
				t.Errorf("%s: %+v is not at %s of %v, %v", c.Title, p, labels[j], c.XTicks, c.YTicks)
			}
		}
	}
}

func TestEveryPointIsInsideItsChart(t *testing.T) {
	figure := rapid.OneOf(rapid.Just(0.0), rapid.Float64Range(1e-6, 1e9))
	rapid.Check(t, func(t *rapid.T) {
		var rows []record
		for range rapid.IntRange(1, 12).Draw(t, "rows") {
			rows = append(rows, recordOf(row{
				Block: 1 << rapid.IntRange(0, 30).Draw(t, "block"), Batch: rapid.IntRange(1, 9).Draw(t, "batch"),
				GBps: figure.Draw(t, "gbps"), Median: figure.Draw(t, "median"),
			}))
		}
		for _, c := range copyCharts(rows) {
			for _, s := range c.Series {
				if slices.ContainsFunc(s.Points, func(p point) bool { return !(min(p.X, p.Y) >= 0 && max(p.X, p.Y) <= 100) }) {
					t.Fatalf("%s has %+v", c.Title, s)
				}
			}
		}
	})
}
