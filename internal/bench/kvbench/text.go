package kvbench

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ferry-xfer/ferry/internal/bench"
)

// Describe returns lines that say what a run moves.
func (p *Plan) Describe() []string {
	s, lines := p.shape, p.Model.Describe()
	for i := range lines {
		lines[i] = "        " + lines[i]
	}
	lines[0] = "Model   " + strings.TrimLeft(lines[0], " ")
	poolSize := func(r role) string { return size(int64(s.poolSize(r, p.capacity.pages))) }
	lines = append(lines, "Ranks   "+p.describeRanks(), "Shape   "+s.String(),
		fmt.Sprintf("Pools   %s tokens: %s for prefill and %s for decode", humanize.Comma(p.capacity.tokens), poolSize(prefill), poolSize(decode)))
	if t := p.Trace; t != nil {
		lines = append(lines, fmt.Sprintf("Trace   %s: %s requests of up to %s tokens, over %v, which is %v at speed %g",
			t.name, humanize.Comma(t.requests), humanize.Comma(t.longest), t.last.Round(time.Millisecond), time.Duration(float64(t.last)/p.Speed).Round(time.Millisecond), p.Speed))
	}
	for _, tokens := range p.Lengths {
		prompt := s.loadOf(s.pagesFor(tokens))
		line := fmt.Sprintf("Prompt  %s tokens: %s pieces, %s", humanize.Comma(tokens), humanize.Comma(int64(prompt.pieces)), size(prompt.bytes-prompt.state))
		if prompt.state > 0 {
			line += " and " + size(prompt.state) + " of state"
		}
		lines = append(lines, line)
	}
	for _, note := range p.notes {
		lines = append(lines, "Note    "+note)
	}
	return lines
}

func (p *Plan) describeRanks() string {
	if len(p.sites) > 2 {
		return fmt.Sprintf("TP %d to TP %d; all %d ranks are measured at once, by %s. The sizes of prompts are for them all", p.PrefillTP, p.DecodeTP, len(p.sites), p.Op)
	}
	ranks := fmt.Sprintf("TP %d to TP %d; one pair of ranks is measured, by %s", p.PrefillTP, p.DecodeTP, p.Op)
	sources := slices.MaxFunc(p.shape.groups, func(a, b group) int { return a.Widths[decode] - b.Widths[decode] }).Widths[decode]
	if sources > 1 {
		return ranks + fmt.Sprintf(". A decode rank takes from each of %d prefill ranks", sources)
	} else if p.DecodeTP > p.PrefillTP {
		return ranks + fmt.Sprintf(". A prefill rank gives as much to each of %d decode ranks", p.DecodeTP/p.PrefillTP)
	}
	return ranks
}

func (s shape) String() string {
	var pieces []int
	for _, g := range s.groups {
		pieces = append(pieces, g.Piece)
	}
	text := "pieces of " + size(int64(slices.Min(pieces)))
	if slices.Max(pieces) > slices.Min(pieces) {
		text += " to " + size(int64(slices.Max(pieces)))
	}
	page := s.loadOf(s.pagesFor(1))
	text += fmt.Sprintf(" in %d regions; pages of %d tokens; %s for each token", s.regions(), s.pageTokens, size((page.bytes-page.state)/s.pageTokens))
	if page.windowed > 0 {
		text += ", of which " + size(page.windowed/s.pageTokens) + " only within a window"
	}
	if page.state > 0 {
		text += "; " + size(page.state) + " of state for each prompt"
	}
	return text
}

// Text returns a row for a person to read. The first of a run comes with the headings.
func (r Row) Text(first bool) string {
	var text strings.Builder
	verified := "no"
	if r.Verified {
		verified = "yes"
	}
	if r.Trace != "" {
		r.writeTrace(&text, verified)
	} else {
		if first {
			fmt.Fprintf(&text, "%9s %10s %10s %10s %10s %10s %10s %8s %8s  %-6s %s\n",
				"Tokens", "Piece (B)", "Pieces", "Mean (ms)", "P50 (ms)", "P99 (ms)", "Prep (ms)", "GB/s", "Prompts", "Path", "Verified")
		}
		fmt.Fprintf(&text, "%9d %10d %10d %10.3f %10.3f %10.3f %10.3f %8.3f %8d  %-6s %s",
			r.ISL, r.BlockSize, r.BatchSize, r.LatencyMeanUs/1e3, r.LatencyP50Us/1e3, r.LatencyP99Us/1e3, r.PrepMeanUs/1e3, r.GBps, r.Requests, r.Path, verified)
	}
	text.WriteString(bench.Caveat(r.SlowBuild))
	for rank, role := range r.RankRoles {
		where := r.RankHosts[rank]
		if r.RankGPUs != nil {
			where += ", GPU " + r.RankGPUs[rank]
		}
		// The rate stands under the row's.
		fmt.Fprintf(&text, "\n%9s %-65s %8.3f %8s  %s", "", fmt.Sprintf("rank %d: %s on %s", rank, role, where), r.RankGBps[rank], "", r.RankPaths[rank])
	}
	return text.String()
}

func (r Row) writeTrace(text *strings.Builder, verified string) {
	fmt.Fprintf(text, "%-22s %11s %11s %11s %11s\n", "Milliseconds", "P50", "P90", "P99", "Max")
	line := func(name string, p50, p90, p99, longest float64) {
		fmt.Fprintf(text, "%-22s %11.3f %11.3f %11.3f %11.3f\n", name, p50/1e3, p90/1e3, p99/1e3, longest/1e3)
	}
	line("From arrival to done", r.LatencyP50Us, r.LatencyP90Us, r.LatencyP99Us, r.LatencyMaxUs)
	line("  queueing", r.QueueP50Us, r.QueueP90Us, r.QueueP99Us, r.QueueMaxUs)
	line("  transfer", r.TransferP50Us, r.TransferP90Us, r.TransferP99Us, r.TransferMaxUs)
	fmt.Fprintf(text, "\n%d requests", r.Requests)
	if r.SplitRequests > 0 {
		fmt.Fprintf(text, " (%d in parts)", r.SplitRequests)
	}
	fmt.Fprintf(text, " moved %s in %.3f s: %.3f GB/s", size(r.Bytes), r.Seconds, r.GBps)
	if r.OfferedGBps > 0 {
		fmt.Fprintf(text, ", of %.3f offered", r.OfferedGBps)
	}
	fmt.Fprintf(text, ". Path: %s. Verified: %s", r.Path, verified)
}
