package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/bench/weightbench"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// updateWeights runs ferry bench weights, after the words of a launcher if there are any.
func updateWeights(b *testing.B, launcher []string, flags string) weightbench.Row {
	if testing.Short() {
		flags += " --max_bytes 1M"
	}
	self := Must(os.Executable())
	words := append(append(launcher, self), strings.Fields("bench weights --model llama-3.1-8b --format json "+flags)...)
	command := exec.CommandContext(b.Context(), words[0], words[1:]...)
	command.Env, command.Stderr = append(os.Environ(), commandVariable+"=1"), new(strings.Builder)
	output, err := command.Output()
	if err != nil {
		b.Fatalf("%v\n%s", err, command.Stderr)
	}
	return weightsRow(b, string(output))
}

// BenchmarkWeightsRelay updates 8 replicas, in turn with one. Each process is a host whose link has one rate both ways.
func BenchmarkWeightsRelay(b *testing.B) {
	const replicas, updates, rate = 8, 3, "400mbit"
	c, ok := fault.NewCluster(b, 1+replicas, 1, rate)
	if !ok {
		return
	}
	for host := range 1 + replicas {
		c.SlowInbound(fmt.Sprint("node", host), 0, rate)
	}
	run := func(receivers int) weightbench.Row {
		launcher := []string{
			Must(os.Executable()), "run", "--no-label", "-n", fmt.Sprint(1 + receivers), "--",
			"sh", "-c", `exec "$0" node$FERRY_RANK "$@"`, filepath.Join(c.Bin, "on"),
		}
		return updateWeights(b, launcher, fmt.Sprintf("--transport tcp --max_bytes 128M --num_iter %d --receivers %d", updates, receivers))
	}
	var alone, ratios, copies []float64
	for b.Loop() {
		one, before := run(1), c.Sent("node0", 0)
		all := run(replicas)
		alone, ratios = append(alone, one.Seconds), append(ratios, all.Seconds/one.Seconds)
		copies = append(copies, float64(c.Sent("node0", 0)-before)/float64((1+updates)*all.ModelBytes))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(alone), "s-for-one")
	b.ReportMetric(stats.Median(ratios), "x-one's-time")
	b.ReportMetric(stats.Median(copies), "copies-on-the-wire")
}

// BenchmarkWeightsReshard splits every tensor by columns, and goes from 2 ranks to 3 in turn with from 2 to 2.
func BenchmarkWeightsReshard(b *testing.B) {
	for _, transport := range []string{"shm", "tcp"} {
		b.Run(transport, func(b *testing.B) {
			rate := func(ranks string) float64 {
				return updateWeights(b, nil, "--sharding columns --tp 2 --max_bytes 512M --transport "+transport+" --receiver_tp "+ranks).GBps
			}
			var rates, ratios []float64
			for b.Loop() {
				equal, resharded := rate("2"), rate("3")
				rates, ratios = append(rates, resharded), append(ratios, resharded/equal)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stats.Median(rates), "GB/s")
			b.ReportMetric(stats.Median(ratios), "x-equal-shards")
		})
	}
}
