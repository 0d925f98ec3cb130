package e2e

import (
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkIdlePeers reports what each of 200 peers costs a process: once connected, with no garbage collection
// forced, and again after each has moved 4 MiB both ways, gone idle and been collected.
func BenchmarkIdlePeers(b *testing.B) {
	peers, idle := 200, 10*time.Second
	if testing.Short() {
		peers, idle = 4, time.Millisecond
	}
	for _, path := range []string{"shm", "tcp", "tls"} {
		b.Run(path, func(b *testing.B) {
			for b.Loop() {
				measureIdlePeers(b, path, peers, idle)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func measureIdlePeers(b *testing.B, path string, count int, idle time.Duration) {
	server := startServer(b, path)
	defer server.stop()
	ctx, empty, memory := b.Context(), server.ask("collect"), make([]byte, 4<<20)
	var uses []func()
	for range count {
		agent := Must(ferry.NewAgent("peer", serverConfig(path)))
		defer agent.Close()
		pool, mine := Must(Must(agent.Connect(ctx, server.ticket)).Open(ctx, "pool")).All(), Must(agent.Register(memory)).All()
		uses = append(uses, func() {
			Check(b, agent.Copy(ctx, mine, pool, noOptions))
			Check(b, agent.Copy(ctx, pool, mine, noOptions))
		})
	}
	time.Sleep(idle)
	connected := server.ask("look")
	for _, use := range uses {
		use()
	}
	time.Sleep(idle)
	used := server.ask("collect")
	settled := server.ask("look")
	time.Sleep(idle)
	each := float64(count)
	b.ReportMetric((server.ask("look").microseconds-settled.microseconds)/idle.Seconds()/each, "cpu-us/s/peer")
	b.ReportMetric((connected.kibibytes-empty.kibibytes)/each, "new-KiB/peer")
	b.ReportMetric((used.kibibytes-empty.kibibytes)/each, "used-KiB/peer")
	b.ReportMetric((used.descriptors-empty.descriptors)/each, "fds/peer")
}
