package kernel_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	kr "github.com/ferry-xfer/ferry/internal/driver/kernelring"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkProxy has one goroutine keep 512 commands of 8 bytes under way. With -cpu 1 it shares one core with the proxy and its
// agent. A peer is another process.
func BenchmarkProxy(b *testing.B) {
	const depth, size, stride = 512, 8, 64
	for _, path := range []string{"local", "shm", "tcp"} {
		for _, kind := range []string{"put", "request"} {
			b.Run(path+"/"+kind, func(b *testing.B) {
				config := map[bool]func() ferry.Config{true: byTCP, false: by(ferry.Shm())}[path == "tcp"]
				launcher := conformance.Harness{Config: config}.Launcher(b)
				helper := launcher.Start(b, launcher.Command(b), "")
				helper.Share("pool", 1, depth*stride)
				p := conformance.Connect(b, conformance.NewAgent(b, "agent", config()), helper.Ticket)
				r, from, to := newRing(b, p.Initiator, 0), p.Local(make([]byte, depth*stride)), Must(p.Peer.Open(p.Ctx, "pool"))
				if path == "local" {
					to = p.Local(make([]byte, depth*stride))
				}
				src, dst := uint32(r.region(from)), uint32(r.region(to))
				var commands [depth]kr.Command
				for i := range int64(depth) {
					commands[i] = kr.Command{Operation: kr.Put, Dst: dst, Src: src, DstOffset: uint64(i * stride), SrcOffset: uint64(i * stride), Size: size}
					if kind == "request" {
						request := Must(p.Initiator.Prepare(to.Range(i*stride, size), from.Range(i*stride, size)))
						commands[i] = kr.Command{Operation: kr.Start, Src: uint32(Must(r.AddRequest(request, nil)))}
					}
				}
				producer := kr.NewProducer(r.Pointer())
				b.ResetTimer()
				for i := range b.N + depth {
					if i >= depth && producer.Wait(uint64(i-depth+1)) != kr.OK {
						b.Fatal(r.Err())
					}
					if i < b.N {
						producer.Post(commands[i%depth])
					}
				}
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds()/1e6, "Mcommands/s")
			})
		}
	}
}

// BenchmarkIdle reports the share of a core that an agent and its ring take with nothing to do.
func BenchmarkIdle(b *testing.B) {
	used := func() time.Duration {
		var usage syscall.Rusage
		Check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	newRing(b, conformance.NewAgent(b, "idle", byTCP()), 0)
	time.Sleep(100 * time.Millisecond)
	before := used()
	for b.Loop() {
		time.Sleep(100 * time.Millisecond)
	}
	b.ReportMetric(100*float64(used()-before)/float64(b.Elapsed()), "%core")
}
