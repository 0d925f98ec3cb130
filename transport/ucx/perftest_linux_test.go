package ucx_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/nictest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// Both sides of the comparison move one buffer again and again between two processes.
const size, inFlight = 1 << 20, 8

// BenchmarkBesidePerftest alternates rounds of Ferry and of ucx_perftest on the same transports, and reports medians.
func BenchmarkBesidePerftest(b *testing.B) {
	transports, devices, count := []string{"tcp", "posix"}, []string(nil), 500
	if nictest.Emulated() {
		transports, devices, count = []string{"rc"}, nictest.OneUCXDevice(), 32
	}
	for _, transport := range transports {
		for op, oneSided := range map[string]string{"write": "ucp_put_bw", "read": "ucp_get"} {
			b.Run(transport+"/"+op, func(b *testing.B) {
				h := harness(b, transport, devices...)
				launcher := h.Launcher(b)
				if !nictest.Emulated() && !conformance.IsHelper() && !InChild(b, inOwnNetwork) { // ucx_perftest listens on every interface
					return
				}
				nictest.Command(b, "ip link set lo up")
				helper := launcher.Start(b, launcher.Command(b), "")
				helper.Share("pool", 1, size)
				p := conformance.Connect(b, conformance.NewAgent(b, "agent", h.Config()), helper.Ticket)
				dst, src := Must(p.Peer.Open(p.Ctx, "pool")).All(), p.Local(Noise(2, size)).All()
				if op == "read" {
					dst, src = src, dst
				}
				var ours, toTags, toOneSided []float64
				for b.Loop() {
					rate := ferryRate(b, p, dst, src, count)
					ours = append(ours, rate)
					toTags = append(toTags, rate/perftestRate(b, "tag_bw", devices, count))
					if !nictest.Emulated() { // on Soft-RoCE, ucp_put_bw never ends
						toOneSided = append(toOneSided, rate/perftestRate(b, oneSided, devices, count))
					}
				}
				b.ReportMetric(stats.Median(ours), "MB/s")
				b.ReportMetric(stats.Median(toTags), "of-tag_bw")
				if toOneSided != nil {
					b.ReportMetric(stats.Median(toOneSided), "of-"+oneSided)
				}
			})
		}
	}
}

func inOwnNetwork(child *exec.Cmd) error {
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	return child.Run()
}

func ferryRate(b *testing.B, p *conformance.Pair, dst, src ferry.List, count int) float64 {
	var requests [inFlight]*ferry.Request
	for i := range requests {
		requests[i] = Must(p.Initiator.Prepare(dst, src))
	}
	began := time.Now()
	for i := range count {
		request := requests[i%inFlight]
		Check(b, errors.Join(request.Wait(), request.Start(b.Context(), ferry.CopyOptions{})))
	}
	for _, request := range requests {
		Check(b, errors.Join(request.Wait(), request.Fallback(), request.Close()))
	}
	return float64(count) * size / 1e6 / time.Since(began).Seconds()
}

func perftestRate(b *testing.B, test string, devices []string, count int) float64 {
	tool := func(args ...string) *exec.Cmd {
		command := exec.CommandContext(b.Context(), nictest.NeedUCX(b)+"/bin/ucx_perftest", args...)
		command.Env = append(os.Environ(), "UCX_NET_DEVICES="+strings.Join(append(devices, "lo"), ","))
		return command
	}
	server := tool()
	Check(b, server.Start())
	var output []byte
	Eventually(b, "ucx_perftest's server to listen", func() bool {
		var err error
		output, err = tool("127.0.0.1", "-t", test, "-f", "-v", fmt.Sprint("-s", size), fmt.Sprint("-n", count), fmt.Sprint("-w", inFlight), fmt.Sprint("-O", inFlight)).Output()
		return err == nil
	})
	Check(b, server.Wait())
	figures := strings.Split(strings.TrimSpace(string(output)), ",")
	return Must(strconv.ParseFloat(figures[len(figures)-3], 64)) * (1 << 20) / 1e6 // the overall MiB/s
}
