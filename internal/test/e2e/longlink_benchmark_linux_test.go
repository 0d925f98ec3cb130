package e2e

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	"github.com/ferry-xfer/ferry/internal/test/fault"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/store/file"
)

const (
	longLinkRate = 1e9 // bytes a second
	longLinkTurn = 500 * time.Millisecond
	smallCopies  = 2048
)

// BenchmarkLongLink takes turns with a plain socket through the same kind of delay line, and reports the median ratio of
// their steady rates. Small copies have only so many bytes in flight, so the socket's rate is capped at that many for
// each round trip.
func BenchmarkLongLink(b *testing.B) {
	const size = 64 << 20
	for _, roundTrip := range []time.Duration{time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond} {
		for _, work := range []string{"memory", "file", "small"} {
			for _, op := range []string{"read", "write"} {
				b.Run(fmt.Sprintf("%v/%s/%s", roundTrip, work, op), func(b *testing.B) {
					owner := newAgent(b, "owner", tcpOnly())
					line := fault.NewDelayLine(b, owner.Addr(), roundTrip, longLinkRate)
					p := conformance.Connect(b, newAgent(b, "initiator", tcpOnly()), line.Reroute(owner.Ticket()))
					regionOf := func(a *ferry.Agent) *ferry.Region {
						if work == "file" {
							return Must(a.Attach(Must(file.Open(TempFile(b, "file", Filled(1, size)), file.Options{Write: true}))))
						}
						return Must(a.Register(Filled(1, size)))
					}
					share := Must(owner.Share(regionOf(owner).All(), ferry.ShareOptions{Access: ferry.Read | ferry.Write}))
					dst, src := regionOf(p.Initiator), Must(p.Peer.Open(b.Context(), share.Name()))
					if op == "write" {
						dst, src = src, dst
					}
					var requests []*ferry.Request
					limit := longLinkRate
					if work == "small" {
						limit = smallCopies * blockSize / roundTrip.Seconds()
						for i := range int64(smallCopies) {
							requests = append(requests, Must(p.Initiator.Prepare(dst.Range(i*blockSize, blockSize), src.Range(i*blockSize, blockSize))))
						}
					} else {
						var dsts, srcs []ferry.List
						for range 64 { // more than a turn's worth
							dsts, srcs = append(dsts, dst.All()), append(srcs, src.All())
						}
						requests = append(requests, Must(p.Initiator.Prepare(ferry.Concat(dsts...), ferry.Concat(srcs...))))
					}
					var rates, ratios []float64
					for b.Loop() {
						rate := steadyRate(b, requests, 8*roundTrip+longLinkTurn/8)
						rates, ratios = append(rates, rate/1e6), append(ratios, rate/min(fault.SocketRate(b, roundTrip, longLinkRate, longLinkTurn), limit))
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(stats.Median(rates), "MB/s")
					b.ReportMetric(stats.Median(ratios), "of-socket")
				})
			}
		}
	}
}

// steadyRate starts each request again as it ends, and returns their bytes a second during one turn.
func steadyRate(b *testing.B, requests []*ferry.Request, warmUp time.Duration) float64 {
	ctx, cancel := context.WithCancel(b.Context())
	var ended atomic.Int64
	var restarter sync.WaitGroup
	defer restarter.Wait()
	defer cancel()
	for _, r := range requests {
		Check(b, r.Start(ctx, noOptions))
	}
	restarter.Go(func() {
		for i := 0; requests[i].Wait() == nil; i = (i + 1) % len(requests) {
			ended.Add(blockSize)
			_ = requests[i].Start(ctx, noOptions) // the next Wait has its error
		}
		for _, r := range requests {
			_ = r.Wait()
		}
	})
	moved := ended.Load
	if len(requests) == 1 {
		moved = func() int64 { return requests[0].Stats().Bytes }
	}
	time.Sleep(warmUp)
	before, began := moved(), time.Now()
	time.Sleep(longLinkTurn)
	rate := float64(moved()-before) / time.Since(began).Seconds()
	if rate <= 0 {
		b.Fatal("nothing has moved")
	}
	return rate
}
