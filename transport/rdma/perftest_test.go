package rdma_test

import (
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/transport/rdma"
)

// Both sides of the comparison move roundBytes over one device, with up to inFlight bytes posted.
const roundBytes, inFlight = 32 << 20, 4 << 20

// BenchmarkBesidePerftest alternates rounds of Ferry and of perftest, and reports medians.
func BenchmarkBesidePerftest(b *testing.B) {
	if !nictest.Emulated() {
		b.Skip("perftest listens on every interface, so this runs only in the guest: use go test -exec .ci/rdma-vm")
	}
	for _, op := range []string{"write", "read"} {
		for _, size := range []int{64 << 10, 1 << 20} {
			b.Run(fmt.Sprintf("%s/%dKiB", op, size>>10), func(b *testing.B) {
				p := harness(rdma.Options{Devices: nictest.OneDevice()}).NewPair(b)
				requests := prepare(p, op, size)
				var ours, theirs, ratios []float64
				for b.Loop() {
					f, t := ferryRate(b, p, requests, size), perftestRate(b, op, size)
					ours, theirs, ratios = append(ours, f), append(theirs, t), append(ratios, f/t)
				}
				b.ReportMetric(stats.Median(ours), "MB/s")
				b.ReportMetric(stats.Median(theirs), "perftest-MB/s")
				b.ReportMetric(stats.Median(ratios), "ratio")
			})
		}
	}
}

// prepare has every request move the same bytes, as perftest does.
func prepare(p *conformance.Pair, op string, size int) (requests []*ferry.Request) {
	dst, src := p.Remote(make([]byte, size)).All(), p.Local(make([]byte, size)).All()
	if op == "read" {
		dst, src = src, dst
	}
	for range inFlight / size {
		requests = append(requests, Must(p.Initiator.Prepare(dst, src)))
	}
	return requests
}

func ferryRate(b *testing.B, p *conformance.Pair, requests []*ferry.Request, size int) float64 {
	began := time.Now()
	for i := range roundBytes / size {
		request := requests[i%len(requests)]
		Check(b, errors.Join(request.Wait(), request.Start(b.Context(), ferry.CopyOptions{})))
	}
	for _, request := range requests {
		Check(b, errors.Join(request.Wait(), request.Fallback(), p.Peer.Fallback()))
	}
	return roundBytes / 1e6 / time.Since(began).Seconds()
}

func perftestRate(b *testing.B, op string, size int) float64 {
	tool := func(server ...string) *exec.Cmd {
		return exec.CommandContext(b.Context(), "ib_"+op+"_bw", append([]string{
			"--ib-dev=rxe0", "--gid-index=1", "--CPU-freq", "--noPeak", "--report_gbits", "--output=bandwidth",
			fmt.Sprint("--size=", size), fmt.Sprint("--iters=", roundBytes/size), fmt.Sprint("--tx-depth=", inFlight/size),
		}, server...)...)
	}
	server := tool()
	Check(b, server.Start())
	var output []byte
	Eventually(b, "perftest's server to listen", func() bool {
		var err error
		output, err = tool("127.0.0.1").Output()
		return err == nil
	})
	Check(b, server.Wait())
	words := strings.Fields(string(output))
	return Must(strconv.ParseFloat(words[len(words)-1], 64)) * 1000 / 8
}
