package results

import (
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"time"
)

//go:embed templates
var templates embed.FS

// A page is what the templates are given.
type page struct {
	Title, Date       string
	Command           string
	Warnings, Notes   []string
	Highlights        []highlight
	Charts            []chart
	Headings          []string
	Rows              [][]string
	Machine, Settings []fact
}

type highlight struct{ Name, Value, Detail string }

type fact struct{ Name, Value string }

func newPage(rows []record, date time.Time) *page {
	k, first := kindOf(rows[0]), rows[0]
	p := &page{
		Title: title(rows), Date: date.Format("2 January 2006, 15:04 MST"), Command: first["command"],
		Charts: k.charts(rows), Highlights: k.highlights(rows), Notes: present(valuesOf(rows, "notes")),
		Rows: make([][]string, len(rows)),
	}
	for _, c := range k.table {
		if slices.ContainsFunc(rows, func(r record) bool { return c.of(r) != "" }) {
			p.Headings = append(p.Headings, c.heading)
			for i, r := range rows {
				p.Rows[i] = append(p.Rows[i], c.of(r))
			}
		}
	}
	for _, c := range machineColumns {
		if value := c.of(first); value != "" {
			p.Machine = append(p.Machine, fact{c.heading, value})
		}
	}
	for _, name := range slices.Concat(settings, []string{"regions", "pool_tokens"}) {
		if values := present(valuesOf(rows, name)); len(values) > 0 {
			p.Settings = append(p.Settings, fact{name, strings.Join(values, ", ")})
		}
	}
	if build := first["slow_build"]; build != "" {
		p.Warnings = append(p.Warnings, "These figures are from a "+build+", and are not Ferry's real speed.")
	}
	for _, reason := range present(valuesOf(rows, "fallback")) {
		p.Warnings = append(p.Warnings, "Not on the preferred path: "+reason)
	}
	if slices.Contains(valuesOf(rows, "verified"), "false") {
		p.Warnings = append(p.Warnings, "The bytes were not verified.")
	}
	return p
}

var machineColumns = []column{
	{"machine.cpu", "Processor", nil},
	{"machine.cores", "Cores", countText},
	{"machine.memory_bytes", "Memory", BytesText},
	{"machine.system", "System", nil},
	{"machine.go", "Built with", nil},
}

func present(values []string) []string {
	return slices.DeleteFunc(values, func(value string) bool { return value == "" })
}

func title(rows []record) string {
	r, path := rows[0], strings.Join(valuesOf(rows, "path"), " and ")
	switch kindOf(r) {
	case collectives:
		return fmt.Sprintf("%s between %s ranks, over %s", r["operation"], r["ranks"], path)
	case updates:
		return fmt.Sprintf("Weights of %s, %s ranks to %s × %s, over %s", r["model"], r["tp"], r["receivers"], r["receiver_tp"], path)
	case prompts, replays:
		return fmt.Sprintf("KV cache of %s, TP %s to TP %s, over %s", r["model"], r["tp"], r["decode_tp"], path)
	}
	blocks := map[string]string{"hot": "the same blocks", "scatter": "cold, scattered blocks"}[r["layout"]]
	blocks = cmp.Or(blocks, "blocks")
	if len(valuesOf(rows, "batch_size")) == 1 {
		blocks += ", " + batchColumn.of(r) + " in a request"
	}
	return fmt.Sprintf("%s of %s, over %s", r["op_type"], blocks, path)
}

// highlights are the figures that a reader sees first.
func (k *kind) highlights(rows []record) []highlight {
	at := func(r record) string {
		var parts []string
		for _, key := range k.keys {
			parts = append(parts, strings.ToLower(key.heading)+" "+key.of(r))
		}
		return strings.Join(parts, ", ")
	}
	by := func(c column) func(a, b record) int {
		return func(a, b record) int { return cmp.Compare(a.number(c.field), b.number(c.field)) }
	}
	speed, time := bandwidthColumn, medianColumn
	switch k {
	case collectives:
		speed, time = busColumn, latencyColumn
	case updates:
		r := rows[0]
		return []highlight{
			{"Time to update every receiver", updateColumn.of(r), "median, for " + modelColumn.of(r)},
			{"Sent by the publisher", ratioText(r.number("publisher_bytes") / r.number("model_bytes")), "the model's bytes"},
		}
	case replays:
		r := rows[0]
		return []highlight{
			{"Median latency", medianColumn.of(r), "queueing included"},
			{"99th percentile", tailColumn.of(r), "of " + requestsColumn.of(r) + " requests"},
			{"Throughput", bandwidthColumn.of(r) + " GB/s", "at speed " + r["speed"]},
		}
	case prompts:
		r := slices.MaxFunc(rows, by(tokensColumn))
		return []highlight{
			{"Time to move one prompt", medianColumn.of(r), "median, for " + tokensColumn.of(r) + " tokens"},
			{"Bandwidth", bandwidthColumn.of(r) + " GB/s", "in " + batchColumn.of(r) + " pieces of " + blockColumn.of(r)},
		}
	}
	fastest, quickest := slices.MaxFunc(rows, by(speed)), slices.MinFunc(rows, by(time))
	all := []highlight{
		{"Highest bandwidth", speed.of(fastest) + " GB/s", at(fastest)},
		{"Lowest latency", time.of(quickest), at(quickest)},
	}
	if fastest.number(speed.field) == 0 { // a barrier
		return all[1:]
	}
	if ratio := fastest.number("ratio"); ratio > 0 {
		all = append(all, highlight{"Against " + fastest["baseline"], ratioText(ratio), at(fastest)})
	}
	return all
}

// Words returns those of the command, so that no line breaks at a flag's dashes.
func (p *page) Words() []string { return strings.Split(p.Command, " ") }

func (p *page) write(out io.Writer, name string) error {
	parsed, err := template.ParseFS(templates, "templates/*")
	if err != nil {
		return err
	}
	return parsed.ExecuteTemplate(out, name, p)
}
