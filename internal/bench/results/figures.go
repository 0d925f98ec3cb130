package results

import (
	"fmt"
	"slices"
)

var colours = []string{"blue", "orange", "green", "pink", "violet"}

func line(name, colour, stroke string, rows []record, x column, y string) series {
	s := series{Name: name, Colour: colour, Stroke: stroke}
	for _, r := range rows {
		s.Points = append(s.Points, point{x: r.number(x.field), y: r.number(y)})
	}
	return s
}

func where(rows []record, field, value string) []record {
	return slices.DeleteFunc(slices.Clone(rows), func(r record) bool { return r[field] != value })
}

// copyCharts has a colour for each batch size, unless that is the only thing that varies.
func copyCharts(rows []record) []chart {
	across, batches := column{"block_size", "Block size", BytesText}, valuesOf(rows, "batch_size")
	if len(batches) > 1 && len(valuesOf(rows, "block_size")) == 1 {
		across, batches = column{"batch_size", "Blocks in a request", countText}, nil
	}
	if len(batches) <= 1 {
		speeds, times := baselines(rows, across, "grey", "")
		return slices.Concat(
			newCharts(bandwidth, across, "", append([]series{line("Ferry", "blue", "solid", rows, across, "gbps")}, speeds...)),
			newCharts(latency, across, "", append(percentiles(rows, across), times...)))
	}

	var speeds, times []series
	shown, note := min(len(batches), len(colours)), ""
	if shown < len(batches) {
		note = fmt.Sprintf("%d of the %d batch sizes are drawn.", shown, len(batches))
	}
	for i, colour := range colours[:shown] {
		some := where(rows, "batch_size", batches[i*(len(batches)-1)/(shown-1)])
		batch := "batch " + batchColumn.of(some[0])
		baseSpeeds, baseTimes := baselines(some, across, colour, ", "+batch)
		speeds = append(append(speeds, line("Ferry, "+batch, colour, "solid", some, across, "gbps")), baseSpeeds...)
		times = append(append(times, line("Median, "+batch, colour, "solid", some, across, "latency_p50_us")), baseTimes...)
	}
	return slices.Concat(newCharts(bandwidth, across, note, speeds), newCharts(latency, across, note, times))
}

func baselines(rows []record, across column, colour, suffix string) (speeds, times []series) {
	for _, name := range valuesOf(rows, "baseline") {
		some := where(rows, "baseline", name)
		speeds = append(speeds, line(name+suffix, colour, "dashed", some, across, "baseline_gbps"))
		taken := line(name+suffix, colour, "dashed", some, across, "baseline_latency_us")
		if some[0].number("baseline_latency_us") > 0 {
			taken.Stroke = "dotted" // a round trip, which may share a chart with the other kind
		}
		for i, r := range some {
			// With one request in flight, a bandwidth is a time too.
			if gbps := r.number("baseline_gbps"); gbps > 0 && r["num_threads"] == "1" && r["pipeline_depth"] == "1" {
				taken.Points[i].y = r.number("block_size") * r.number("batch_size") / gbps / 1e3
			}
		}
		times = append(times, taken)
	}
	return speeds, times
}

func percentiles(rows []record, across column) []series {
	return []series{
		line("Median", "blue", "solid", rows, across, "latency_p50_us"),
		line("99th percentile", "orange", "dotted", rows, across, "latency_p99_us"),
	}
}

func promptCharts(rows []record) []chart {
	across := column{"isl", "Tokens in the prompt", countText}
	return slices.Concat(
		newCharts(bandwidth, across, "", []series{line("Ferry", "blue", "solid", rows, across, "gbps")}),
		newCharts(latency, across, "", percentiles(rows, across)))
}

// traceCharts has percentiles in place of sizes, since a trace is one row.
func traceCharts(rows []record) []chart {
	fields, labels := []string{"p50", "p90", "p99", "max"}, map[float64]string{1: "Median", 2: "P90", 4: "P99", 8: "Longest"}
	all := []series{
		{Name: "From arrival to done", Colour: "blue", Stroke: "solid"},
		{Name: "Queueing", Colour: "orange", Stroke: "dashed"},
		{Name: "Transfer", Colour: "green", Stroke: "dotted"},
	}
	for i, part := range []string{"latency", "queue", "transfer"} {
		for j, field := range fields {
			all[i].Points = append(all[i].Points, point{x: float64(int(1) << j), y: rows[0].number(part + "_" + field + "_us")})
		}
	}
	return newCharts(latency, column{heading: "Percentile of requests", format: func(x float64) string { return labels[x] }}, "", all)
}

// updateCharts has the spread of one row's updates.
func updateCharts(rows []record) []chart {
	labels, taken := map[float64]string{1: "Fastest", 2: "Median", 4: "Slowest", 8: "First"}, series{Name: "Update", Colour: "blue", Stroke: "solid"}
	for i, field := range []string{"min_seconds", "seconds", "max_seconds", "first_seconds"} {
		taken.Points = append(taken.Points, point{x: float64(int(1) << i), y: rows[0].number(field) * 1e6})
	}
	return newCharts(latency, column{heading: "Updates", format: func(x float64) string { return labels[x] }}, "", []series{taken})
}

func collectiveCharts(rows []record) []chart {
	return slices.Concat(
		newCharts(bandwidth, sizeColumn, "", []series{
			line("Bus bandwidth", "blue", "solid", rows, sizeColumn, "bus_gb_per_s"),
			line("Algorithm bandwidth", "orange", "dotted", rows, sizeColumn, "alg_gb_per_s"),
		}),
		newCharts(latency, sizeColumn, "", []series{
			line("Mean of the ranks", "blue", "solid", rows, sizeColumn, "latency_us"),
			line("Slowest rank", "orange", "dotted", rows, sizeColumn, "latency_max_us"),
		}))
}
