package kvbench

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const goodLine = `{"timestamp": 1000, "input_length": 7, "output_length": 3, "hash_ids": [0, 1]}` + "\n"

func TestTracesAsPeopleSaveThem(t *testing.T) {
	plain := goodLine + `{"input_length": 9.0, "timestamp": 1500.5}`
	windows := strings.ReplaceAll(plain+"\n\n \n", "\n", "\r\n")
	for _, text := range []string{plain, windows, "\ufeff" + windows, Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows))} {
		trace, err := ReadTrace(t.Context(), TempFile(t, "trace", text))
		Check(t, err)
		var got []arrival
		for next, err := range trace.arrivals(2) {
			Check(t, err)
			got = append(got, next)
		}
		trace.Close()
		if !slices.Equal(got, []arrival{{0, 7}, {250250 * time.Microsecond, 9}}) || trace.longest != 9 {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestMalformedLinesAreNamedByNumber(t *testing.T) {
	for line, want := range map[string]string{
		`{"timestamp": 2000, "input_len`: "one whole JSON object",
		`[2000, 7]`:                      "not a JSON array",
		`null`:                           "no timestamp",
		`{"timestamp": 2000}`:            "no input_length",
		`{"timestamp": "noon", "input_length": 7}`:  "timestamp must be a number",
		`{"timestamp": 2000, "input_length": -1}`:   "input_length is -1",
		`{"timestamp": 2000, "input_length": 1.5}`:  "input_length is 1.5",
		`{"timestamp": 2000, "input_length": 1e18}`: "input_length is 1e+18",
		`{"timestamp": -1, "input_length": 7}`:      "negative",
		`{"timestamp": 999, "input_length": 7}`:     "999 follows 1000",
		`{"timestamp": 1e15, "input_length": 7}`:    "milliseconds",
		strings.Repeat("x", maxLineBytes+1):         "longer than 4 MiB",
	} {
		WantError(t, ErrOf(ReadTrace(t.Context(), TempFile(t, "trace", goodLine+"\n"+line+"\n"+goodLine))), nil, "trace: line 3: ", want)
	}
	WantError(t, ErrOf(ReadTrace(t.Context(), TempFile(t, "trace", "\n"))), nil, "no requests")
}

func TestATraceIsNotHeldInMemory(t *testing.T) {
	const requests = 10_000
	path := TempFile(t, "trace", strings.Repeat(`{"timestamp":0,"input_length":1}`+"\n", requests))
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, trace := live(), Must(ReadTrace(t.Context(), path))
	defer trace.Close()
	if grown := live() - before; grown > 8*requests || trace.requests != requests {
		t.Errorf("%d requests hold %d bytes", trace.requests, grown)
	}
}
