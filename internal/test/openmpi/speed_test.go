package openmpi

import (
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/stats"
)

const (
	rounds     = 7
	tokenCalls = "4"              // with -short
	placement  = "--bind-to core" // mpirun's default for two ranks, and the same for every entrant
)

// BenchmarkBesideOpenMPI has Ferry and each configuration of Open MPI take turns on two ranks. It reports
// their median latencies, and Ferry's over the best of the others, so below 1 is ahead. It needs two idle cores.
func BenchmarkBesideOpenMPI(b *testing.B) {
	mpi := Find(b)
	program, command := mpi.Compile(b, "testdata/latency.c"), filepath.Join(b.TempDir(), "ferry")
	if output, err := exec.CommandContext(b.Context(), "go", "build", "-o", command, "../../../cmd/ferry").CombinedOutput(); err != nil {
		b.Fatalf("cannot build the command: %v\n%s", err, output)
	}
	for _, transport := range []string{"shm", "tcp"} {
		for _, c := range []contest{
			{operation: "pingpong", size: 8},
			{operation: "pingpong", size: 1 << 20},
			{operation: "allreduce", size: 8},
			{operation: "allreduce", size: 1 << 20},
			{operation: "allreduce", size: 64 << 20},
		} {
			c.transport, c.mpi, c.program, c.command = transport, mpi, program, command
			if !testing.Short() || c.size == 1<<20 {
				b.Run(fmt.Sprintf("%s/%s/%d", transport, c.operation, c.size), c.run)
			}
		}
	}
}

// A contest is one operation at one size.
type contest struct {
	operation, transport string
	size                 int64

	mpi              Installation
	program, command string // testdata/latency.c and ferry
}

func (c contest) run(b *testing.B) {
	entrants, turns := []string{"ferry", "ob1", "ucx"}, rounds
	if c.operation == "allreduce" {
		entrants = append(entrants, "ucc")
		c.wantUCCInUse(b)
	}
	if testing.Short() {
		turns = 1
	}
	latencies := map[string][]float64{}
	for b.Loop() {
		for round := range turns {
			for i := range entrants {
				entrant := entrants[(round+i)%len(entrants)]
				latencies[entrant] = append(latencies[entrant], c.measure(b, entrant))
			}
		}
	}
	best := math.Inf(1)
	for entrant, all := range latencies {
		b.ReportMetric(stats.Median(all), entrant+"-us")
		if entrant != "ferry" {
			best = min(best, stats.Median(all))
		}
	}
	b.ReportMetric(stats.Median(latencies["ferry"])/best, "ferry/best")
	b.ReportMetric(0, "ns/op")
}

// measure returns an entrant's latency, once the loopback's counter has shown that it kept to the transport.
func (c contest) measure(b *testing.B, entrant string) float64 {
	var outcome Outcome
	size := strconv.FormatInt(c.size, 10)
	if entrant == "ferry" {
		args := []string{c.command, "bench", c.operation, "--transport", c.transport, "--start_block_size", size, "--max_block_size", size, "--format", "json"}
		outcome = c.mpi.Mpirun(b, 2, slices.Concat(strings.Fields(placement), args, ifShort("--num_iter", tokenCalls))...)
	} else {
		outcome = c.mpi.Mpirun(b, 2, slices.Concat(c.options(entrant), []string{c.program, c.operation, size}, ifShort(tokenCalls))...)
	}
	var row struct {
		Size, Iterations int64
		Latency          float64 `json:"latency_us"`
	}
	if err := json.Unmarshal([]byte(outcome.Stdout), &row); err != nil || row.Size != c.size || row.Latency <= 0 {
		b.Fatalf("%s printed %q: %v", entrant, outcome.Stdout, err)
	}
	const packetHeaders, mostForSetUp = 40, 1 << 20
	sent := outcome.LoopbackBytes
	if c.transport == "tcp" && sent < 2*row.Iterations*(c.size+packetHeaders) || c.transport == "shm" && sent > mostForSetUp {
		b.Fatalf("%s has not kept to %s: %d bytes crossed the loopback in %d calls", entrant, c.transport, sent, row.Iterations)
	}
	return row.Latency
}

// options leaves Open MPI one messaging layer, so it fails rather than falls back. UCC obeys UCX_TLS too.
func (c contest) options(configuration string) []string {
	ucx := "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=%s,self"
	options := map[string]string{
		"ob1": "--mca pml ob1 --mca btl %s,self --mca btl_tcp_if_include lo --mca coll_ucc_enable 0",
		"ucx": ucx + " --mca coll_ucc_enable 0",
		"ucc": ucx + " --mca coll_ucc_enable 1 --mca coll_ucc_priority 100",
	}[configuration]
	return strings.Fields(placement + " " + fmt.Sprintf(options, map[string]string{"shm": "sm", "tcp": "tcp"}[c.transport]))
}

// wantUCCInUse traces a run, since Open MPI quietly does a collective itself if UCC will not.
func (c contest) wantUCCInUse(b *testing.B) {
	args := append(c.options("ucc"), "-x", "UCC_COLL_TRACE=info", c.program, c.operation, strconv.FormatInt(c.size, 10), "1")
	if trace := c.mpi.Mpirun(b, 2, args...).Stdout; !strings.Contains(trace, "coll_init: Allreduce sum") {
		b.Fatalf("UCC has not done the allreduce:\n%s", trace)
	}
}

func ifShort(args ...string) []string {
	if testing.Short() {
		return args
	}
	return nil
}
