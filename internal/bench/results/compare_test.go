package results

import (
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func compared(t *testing.T, a, b string) (*Comparison, error) {
	return Compare(Must(read(t, a)), Must(read(t, b)))
}

func TestVerdicts(t *testing.T) {
	at := func(gbps, stddev float64) string { return jsonOf(row{Block: 8, Batch: 1, GBps: gbps, Stddev: stddev}) }
	barrier := func(us string) string { return `{"operation":"barrier","size":0,"latency_us":` + us + "}\n" }
	for _, c := range []struct{ a, b, verdict, text string }{
		{at(10, 0.3), at(11.1, 0.4), "B is faster", "±3.0%"},
		{at(10, 0.3), at(10.9, 0.4), "within noise", "within one run"},
		{at(10, 0.3), at(8.9, 0.4), "B is slower", "0.890×"},
		{at(10, 0), at(20, 0.1), "noise unknown", "A has rows with no measure of noise"},
		{at(10, 0) + at(10, 0), at(20, 0.1), "noise unknown", "?"},
		{at(9, 0) + at(10, 0) + at(11, 0), at(13, 0.1), "B is faster", "±10.0%"},
		{at(8, 0.1) + at(12, 0.1), at(13, 0.1), "within noise", "over 2 runs"},
		{at(10, 2) + at(10.1, 2), at(13, 0.1), "within noise", "±19.9%"},
		{barrier("10") + barrier("11"), barrier("5") + barrier("6"), "B is faster", "5.50 µs"},
	} {
		comparison := Must(compared(t, c.a, c.b))
		text := strings.Join(comparison.Lines(), "\n")
		if len(comparison.Differences) != 1 || comparison.Differences[0].Verdict != c.verdict || !strings.Contains(text, c.text) {
			t.Errorf("want %q and %q, of\n%s%sin\n%s", c.verdict, c.text, c.a, c.b, text)
		}
	}
}

func TestRowsAreMatchedBySizeAndSettings(t *testing.T) {
	a := jsonOf(row{Block: 4096, Batch: 1, GBps: 3, Op: "WRITE"}, row{Block: 4096, Batch: 1, GBps: 0.5, Op: "READ"})
	var got []string
	for _, d := range Must(compared(t, a, nixlbenchTable)).Differences {
		got = append(got, d.Row+" "+d.Verdict+" "+roundText(d.Ratio))
	}
	want := `op_type=WRITE block_size=4096 batch_size=1 only in A 0
op_type=READ block_size=4096 batch_size=1 noise unknown 3
op_type=READ block_size=8192 batch_size=1 only in B 0`
	if strings.Join(got, "\n") != want {
		t.Errorf("got %q", got)
	}

	twoPaths := jsonOf(row{Block: 4096, Batch: 1, Path: "shm"}, row{Block: 8192, Batch: 1, Path: "tcp"})
	if matched := Must(compared(t, twoPaths, nixlbenchTable)).Differences; len(matched) != 2 {
		t.Errorf("a setting that only goes with the size made %d rows", len(matched))
	}
	notes := Must(compared(t, jsonOf(row{Block: 4096, Batch: 1, Op: "WRITE"}), nixlbenchTable)).Notes()
	if notes[0] != "op_type is WRITE in A, and READ in B." {
		t.Errorf("the notes are %q", notes)
	}
	WantError(t, ErrOf(compared(t, jsonOf(row{Block: 1, Batch: 1}), nixlbenchTable)), nil, "no row in common")
	WantError(t, ErrOf(compared(t, `{"model":"m","isl":1,"gbps":1}`, nixlbenchTable)), nil, "KV prompts", "copies")
}
