package e2e

import (
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkPacedReads gives the share of a core that an owner's process takes to serve reads of 8 bytes, beside a plain
// TCP echo. A read that is late is not made up for.
func BenchmarkPacedReads(b *testing.B) {
	for _, pace := range []struct {
		name   string
		period time.Duration
	}{{"5000", time.Second / 5000}, {"unpaced", 0}} {
		for _, path := range []string{"echo", "shm", "tcp"} {
			b.Run(pace.name+"/"+path, func(b *testing.B) {
				owner := startServer(b, path)
				defer owner.stop()
				read := readerOf(b, owner, path)
				var times []time.Duration
				before := owner.ask("look")
				for due := time.Now(); b.Loop(); due = due.Add(pace.period) {
					if early := time.Until(due); early > 0 {
						// Go's own timers are a millisecond coarse in an idle process.
						_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(early))), nil)
					} else if -early > pace.period {
						due = due.Add(-early)
					}
					start := time.Now()
					read()
					times = append(times, time.Since(start))
				}
				used := owner.ask("look").microseconds - before.microseconds
				slices.Sort(times)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(100*used/1e6/b.Elapsed().Seconds(), "owner-%core")
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "reads/s")
				b.ReportMetric(float64(times[len(times)/2])/1e3, "p50-us")
				b.ReportMetric(float64(times[len(times)-1])/1e3, "max-us")
			})
		}
	}
}

func readerOf(b *testing.B, owner *server, path string) (read func()) {
	word := make([]byte, 8)
	if path == "echo" {
		conn := Closing(b, Must(net.Dial("tcp", owner.ticket)))
		return func() {
			Must(conn.Write(word))
			Must(io.ReadFull(conn, word))
		}
	}
	p := conformance.Connect(b, newAgent(b, "reader", serverConfig(path)), owner.ticket)
	dst, src := p.Local(word).All(), Must(p.Peer.Open(p.Ctx, "pool")).Range(0, 8)
	return func() { Check(b, p.Initiator.Copy(b.Context(), dst, src, noOptions)) }
}
