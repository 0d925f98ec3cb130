package e2e

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkRails times single copies over cables of so many MB/s, beside one plain socket on each cable.
func BenchmarkRails(b *testing.B) {
	const size, copies = 64 << 20, 3
	for _, rates := range [][]int{{100, 100}, {160, 40}, {50, 50, 50, 50}, {20, 40, 60, 80}, {2, 200}} {
		b.Run(fmt.Sprint(rates), func(b *testing.B) {
			r := railSetup{cables: len(rates), size: size, prepare: func(n *fault.Network) {
				for i, rate := range rates {
					n.Shape(i+1, bucket(rate))
				}
			}}.start(b)
			if r == nil {
				return
			}
			rate := func(count int, once func() error) float64 {
				began := time.Now()
				for range count {
					Check(b, once())
				}
				return float64(count*size) / time.Since(began).Seconds()
			}
			write := func() error { return r.Copy(r.pool.All(), r.mine.All()) }
			first, writes := rate(1, write), rate(copies, write)
			reads := rate(copies, func() error { return r.Copy(r.mine.All(), r.pool.All()) })
			plain := plainRate(b, r.Network, len(rates))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(plain/1e6, "plain-MB/s")
			b.ReportMetric(first/plain, "first/plain")
			b.ReportMetric(writes/plain, "write/plain")
			b.ReportMetric(reads/plain, "read/plain")
		})
	}
}

// plainRate keeps every cable full, and returns the bytes a second that arrive.
func plainRate(b *testing.B, network *fault.Network, cables int) float64 {
	var listener net.Listener
	network.OnFar(func() { listener = Closing(b, Must(net.Listen("tcp", ":7401"))) })
	var arrived atomic.Int64
	var flows sync.WaitGroup
	defer flows.Wait()
	for cable := 1; cable <= cables; cable++ {
		near, far := Must(net.Dial("tcp", fmt.Sprintf("10.%d.0.2:7401", cable))), Must(listener.Accept())
		defer near.Close()
		defer far.Close()
		flows.Go(func() {
			block := make([]byte, 1<<20)
			for err := error(nil); err == nil; {
				_, err = near.Write(block)
			}
		})
		flows.Go(func() {
			for block := make([]byte, 16<<10); ErrOf(io.ReadFull(far, block)) == nil; {
				arrived.Add(int64(len(block)))
			}
		})
	}
	time.Sleep(300 * time.Millisecond)
	before, began := arrived.Load(), time.Now()
	time.Sleep(time.Second)
	return float64(arrived.Load()-before) / time.Since(began).Seconds()
}

// BenchmarkFailover finds the longest of a stream of copies, under which a cable fails. One takes about 40 ms on the other cable.
func BenchmarkFailover(b *testing.B) {
	for _, f := range []railFault{linkDown, farDown, silence} {
		for _, c := range []struct {
			cable    int
			farDials bool
		}{{1, false}, {2, false}, {1, true}} {
			b.Run(fmt.Sprintf("%s,cable=%d,acceptor=%v", f.name, c.cable, c.farDials), func(b *testing.B) {
				r := railSetup{cables: 2, size: farSize, farDials: c.farDials, prepare: func(n *fault.Network) {
					n.Shape(1, bucket(100))
					n.Shape(2, bucket(100))
				}}.start(b)
				if r == nil {
					return
				}
				r.awaitUse(1, 2)
				var longest time.Duration
				failed := Begin(func() error {
					time.Sleep(100 * time.Millisecond)
					f.fail(r.Network, c.cable)
					time.Sleep(100 * time.Millisecond)
					return nil
				})
				for len(failed) == 0 {
					began := time.Now()
					Check(b, r.Copy(r.pool.All(), r.mine.All()))
					longest = max(longest, time.Since(began))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(longest.Milliseconds()), "longest-ms")
			})
		}
	}
}
