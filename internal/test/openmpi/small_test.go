package openmpi

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/stats"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// farFrom is the line round trip, in microseconds, from which two cores are taken to share no cache.
const farFrom = 0.25

// A turn is a line of output from testdata/small, in microseconds.
type turn struct{ Line, PingPong, Allreduce float64 }

func (t turn) distance() string {
	if t.Line < farFrom {
		return "near"
	}
	return "far"
}

// BenchmarkSmallBesideUCX compares 8-byte calls on shared memory, in a few seconds. Their time depends on where the host
// has put the two cores, which changes. So it reports the medians for near and for far cores apart, and their ratios.
func BenchmarkSmallBesideUCX(b *testing.B) {
	mpi, program := Find(b), filepath.Join(b.TempDir(), "small")
	if output, err := exec.CommandContext(b.Context(), "go", "build", "-o", program, "./testdata/small").CombinedOutput(); err != nil {
		b.Fatalf("cannot build the program: %v\n%s", err, output)
	}
	commands := map[string][]string{
		"ferry": append(strings.Fields(placement), program),
		"ucx":   append(contest{transport: "shm"}.options("ucx"), mpi.Compile(b, "testdata/small.c")),
	}
	runs, turns := 3, 100
	if testing.Short() {
		runs, turns = 1, 2
	}
	samples := map[string][]float64{}
	for b.Loop() {
		for _, entrant := range slices.Repeat([]string{"ferry", "ucx"}, runs) {
			page := TempFile(b, "page", make([]byte, os.Getpagesize()))
			output := mpi.Mpirun(b, 2, slices.Concat(commands[entrant], []string{page, strconv.Itoa(turns)})...).Stdout
			for _, t := range settledTurns(b, output) {
				for name, value := range map[string]float64{"line": t.Line, "pingpong": t.PingPong, "allreduce": t.Allreduce} {
					key := t.distance() + "-" + name + "-" + entrant
					samples[key] = append(samples[key], value)
				}
			}
		}
	}
	for key, values := range samples {
		b.ReportMetric(stats.Median(values), key+"-us")
		if row, ok := strings.CutSuffix(key, "-ferry"); ok && samples[row+"-ucx"] != nil {
			b.ReportMetric(stats.Median(values)/stats.Median(samples[row+"-ucx"]), row+"-ferry/ucx")
		}
	}
	b.ReportMetric(0, "ns/op")
}

// settledTurns returns the turns that began at the same distance as the next.
func settledTurns(b *testing.B, output string) (settled []turn) {
	var previous turn
	for line := range strings.Lines(output) {
		var t turn
		Check(b, json.Unmarshal([]byte(line), &t))
		if previous.Line > 0 && previous.distance() == t.distance() {
			settled = append(settled, previous)
		}
		previous = t
	}
	return settled
}
