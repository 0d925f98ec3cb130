package e2e

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkSmallWritesBesideBulk times 8-byte writes to another process, a millisecond apart, while the headline shape
// is copied to or from it without a pause.
func BenchmarkSmallWritesBesideBulk(b *testing.B) {
	const size = promptBlocks * blockSize
	allocated := func(_ testing.TB, agent *ferry.Agent, content []byte) (*ferry.Region, conformance.Backing) {
		return allocate(agent, content), nil
	}
	for _, c := range []struct {
		name           string
		config         ferry.Config
		writes, mapped bool
	}{
		{name: "shm write", writes: true},
		{name: "shm read"},
		{name: "mapped read", mapped: true},
		{name: "tcp write", config: tcpOnly(), writes: true},
		{name: "tcp read", config: tcpOnly()},
	} {
		b.Run(c.name, func(b *testing.B) {
			launcher := conformance.Harness{Config: func() ferry.Config { return c.config }, Mappable: c.mapped, NewRegion: allocated}.Launcher(b)
			command := launcher.Command(b)
			command.Stdout = nil // where it would name the machine again
			owner := launcher.Start(b, command, "")
			owner.Share("pool", 1, size)
			owner.Share("word", 1, 8)
			p := conformance.Connect(b, newAgent(b, "initiator", c.config), owner.Ticket)
			scattered := func(r *ferry.Region) ferry.List { return r.Blocks(blockSize).Pick(rand.Perm(promptBlocks)) }
			dst, src := scattered(p.Local(Filled(1, size))), scattered(Must(p.Peer.Open(p.Ctx, "pool")))
			if c.writes {
				dst, src = src, dst
			}
			word, theirWord := p.Local(make([]byte, 8)), Must(p.Peer.Open(p.Ctx, "word"))
			Check(b, p.Copy(dst, src))

			ctx, stop := context.WithCancel(b.Context())
			var moved int64
			bulk := Begin(func() (err error) {
				for ; err == nil; moved += size {
					err = p.Initiator.Copy(ctx, dst, src, noOptions)
				}
				return err
			})
			var times []time.Duration
			for b.Loop() {
				time.Sleep(time.Millisecond)
				start := time.Now()
				Check(b, p.Initiator.Copy(ctx, theirWord.All(), word.All(), noOptions))
				times = append(times, time.Since(start))
			}
			stop()
			WantError(b, <-bulk, context.Canceled)
			slices.Sort(times)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(times[len(times)/2])/1e3, "p50-us")
			b.ReportMetric(float64(times[len(times)*99/100])/1e3, "p99-us")
			b.ReportMetric(float64(moved-size)/float64(b.Elapsed()), "bulk-GB/s")
		})
	}
}
