package cluster

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"slices"
)

//go:embed page.html
var pageText string

// A heatMap has a row for each host. Its shades are of one hue, and each problem has a sign too, so it needs no
// colour vision.
type heatMap struct {
	Title, Note string
	Open        bool
	Compact     bool // the cells are too small for figures
	Columns     []string
	Rows        []heatRow
}

type heatRow struct {
	Host  string
	Cells []cell
}

type cell struct{ Class, Sign, Text, Title string }

const (
	shades         = 5
	mostWithFigure = 20 // columns
)

var signs = map[Problem]string{Broken: "✕", Missing: "✕", Slow: "▼", Latency: "▲", Detour: "↪", Copied: "≈"}

// WritePage writes the report as HTML that needs no other file.
func (r *Report) WritePage(out io.Writer) error {
	page, err := template.New("page").Parse(pageText)
	if err != nil {
		return err
	}
	var maps []heatMap
	if rails := r.testedRails(); len(rails) > 0 {
		maps = append(maps, r.overview(rails))
		for _, rail := range rails {
			maps = append(maps, r.mapOf(rail))
		}
	}
	return page.Execute(out, struct {
		*Report
		Maps []heatMap
	}{r, maps})
}

func (r *Report) overview(rails []*Rail) heatMap {
	m := heatMap{Title: "Hosts and rails", Note: "Each NIC's median GB/s over its pairs, in the slower direction.", Open: true, Compact: len(rails) > mostWithFigure}
	for _, rail := range rails {
		m.Columns = append(m.Columns, rail.Name)
	}
	for host, h := range r.Hosts {
		row := heatRow{Host: h.Name}
		for _, rail := range rails {
			row.Cells = append(row.Cells, r.nicCell(rail, host))
		}
		m.Rows = append(m.Rows, row)
	}
	return m
}

// nicCell shows a problem only if most of the NIC's tests have it.
func (r *Report) nicCell(rail *Rail, host int) cell {
	name := r.Hosts[host].Name
	title := rail.Name + " on " + name
	if i := slices.IndexFunc(r.Findings, func(f Finding) bool {
		unusable := f.Problem == Missing || f.Problem == Broken && len(f.Hosts) == 1
		return unusable && f.Hosts[0] == name && slices.Contains(f.Rails, rail.Name)
	}); i >= 0 {
		return rail.cellOf(r.Findings[i].Problem, 0, title)
	}
	tests := filter(rail.Tests, func(t *Test) bool { return t.Hosts.has(host) })
	if len(tests) == 0 {
		return cell{}
	}
	slices.SortFunc(tests, func(a, b *Test) int { return cmp.Compare(a.speed(), b.speed()) })
	middle := tests[len(tests)/2]
	problem := middle.Problem
	if 2*len(filter(tests, func(t *Test) bool { return t.Problem == problem })) <= len(tests) {
		problem = ""
	}
	return rail.cellOf(problem, middle.speed(), title)
}

func (r *Report) mapOf(rail *Rail) heatMap {
	m := heatMap{Title: rail.Name, Note: "GB/s from the row's host to the column's.", Compact: len(r.Hosts) > mostWithFigure}
	if rail.Speed > 0 {
		m.Note += fmt.Sprintf(" A good pair reaches %s GB/s, and reads 8 bytes in %s µs.", figure(rail.Speed), figure(rail.Latency))
	}
	if rail.isEncrypted() {
		m.Note += " It is encrypted."
	}
	for _, h := range r.Hosts {
		m.Columns, m.Rows = append(m.Columns, h.Name), append(m.Rows, heatRow{h.Name, make([]cell, len(r.Hosts))})
	}
	for _, t := range rail.Tests {
		m.Open = m.Open || t.Problem != ""
		for i, speed := range []float64{t.Write, t.Read} {
			from, to := t.Hosts[i], t.Hosts[1-i]
			problem := t.Problem
			if problem == Slow && speed >= slowShare*rail.expected { // only the other direction is
				problem = ""
			}
			m.Rows[from].Cells[to] = rail.cellOf(problem, speed, m.Columns[from]+" to "+m.Columns[to])
			if t.Problem != Broken {
				m.Rows[from].Cells[to].Title += ", " + figure(t.Latency) + " µs"
			}
		}
	}
	return m
}

// cellOf is darker the further a speed falls short of what the rail should reach.
func (r *Rail) cellOf(problem Problem, speed float64, title string) cell {
	if problem == Broken || problem == Missing {
		return cell{Class: "broken", Sign: signs[problem], Title: title + ": " + string(problem)}
	}
	shade := 0
	if r.expected > 0 {
		shade = min(max(int((1-speed/r.expected)*shades+0.5), 0), shades-1)
	}
	return cell{fmt.Sprint("s", shade), signs[problem], figure(speed), title + ": " + figure(speed) + " GB/s"}
}
