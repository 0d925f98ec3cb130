package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/bench/weightbench"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const tinyWeights = "weights --model llama-3.1-8b --max_bytes 1M --num_iter 1"

func weightsRow(t testing.TB, output string) (row weightbench.Row) {
	t.Helper()
	Check(t, json.Unmarshal([]byte(output), &row))
	if !row.Verified || row.Seconds <= 0 || row.PublisherBytes < row.ModelBytes || row.ReceivedBytes < row.Receivers*row.ModelBytes {
		t.Fatalf("got %+v", row)
	}
	return row
}

func TestWeightsResultsCanBeReportedAndCompared(t *testing.T) {
	t.Parallel()
	report := filepath.Join(t.TempDir(), "report.html")
	output := benchText(t, tinyWeights+" --tp 2 --receiver_tp 1 --receivers 2 --format json --report "+report)
	if row := weightsRow(t, output); row.ModelBytes > 1<<20 || row.TP != 2 || row.Receivers != 2 {
		t.Errorf("got %+v", row)
	}
	wantText(t, output, `"model_bytes":`, `"publisher_bytes":`, `"seconds":`, `"verified":true`)
	wantText(t, string(Must(os.ReadFile(report))), "Weights of llama-3.1-8b, 2 ranks to 2 × 1", "Sent by the publisher", "Slowest")
	saved := TempFile(t, "saved.json", output)
	wantText(t, Must(benchHere(t, "compare "+saved+" "+saved)), "Update", "1.00")
}

func TestWeightsRunOnALaunchersRanksAndTheirGPUs(t *testing.T) {
	t.Parallel()
	sh := terminal{T: t, env: []string{"LD_LIBRARY_PATH=" + filepath.Dir(cudatest.Library(t))}}
	wantText(t, sh.succeeds(underRun(3, tinyWeights+" --receiver_tp 2 --memory gpu")...), "to 1 receiver of 2 ranks", "copies", "yes")
	sh.fails("started 2 ranks, and --tp 2 --receiver_tp 2 --receivers 1 needs 4", underRun(2, tinyWeights+" --tp 2")...)
}

func TestWeightsRefusesBadFlagsBeforeItStartsAProcess(t *testing.T) {
	for flags, want := range map[string]string{
		"--model=":                     "--model is needed",
		"--tp 0":                       "--tp is 0",
		"--receivers -1":               "--receivers is -1",
		"--receivers 300":              "starts at most 256",
		"--tp 4096 --receivers 4096":   "at most 4096",
		"--receiver_sharding diagonal": "--receiver_sharding",
		"--max_bytes 0":                "--max_bytes is 0",
		"--transport pigeon":           "--transport",
	} {
		if _, err := benchHere(t, tinyWeights+" "+flags); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flags, err, want)
		}
	}
}
