package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/bench/copybench"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkEightAgents has four pairs of processes copy cold blocks of 4 KiB at once, in turn with one pair.
func BenchmarkEightAgents(b *testing.B) {
	// Rounds of 1 GiB each, so that the time to send eight processes their
	// commands does not count for much.
	sweep := "--start_batch_size 16384 --total_buffer_size 1G --num_iter 112"
	if testing.Short() {
		sweep = "--total_buffer_size 1M --num_iter 1"
	}
	for _, name := range []string{"shm/WRITE", "shm/READ", "tcp/WRITE", "tcp/READ"} {
		b.Run(name, func(b *testing.B) {
			transport, op, _ := strings.Cut(name, "/")
			total := func(pairs string) float64 {
				command := exec.CommandContext(b.Context(), Must(os.Executable()), append(strings.Fields("bench --format json --layout scatter --max_block_size 4096 "+sweep),
					"--transport", transport, "--op_type", op, "--num_initiator_dev", pairs, "--num_target_dev", pairs, "--nocheck_consistency")...)
				command.Env = append(os.Environ(), commandVariable+"=1")
				var row copybench.Row
				Check(b, json.Unmarshal(Must(command.Output()), &row))
				return row.GBps
			}
			var totals, ratios []float64
			for b.Loop() {
				one, four := total("1"), total("4")
				totals, ratios = append(totals, four), append(ratios, four/one)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stats.Median(totals), "GB/s")
			b.ReportMetric(stats.Median(ratios), "x-one-pair")
		})
	}
}
