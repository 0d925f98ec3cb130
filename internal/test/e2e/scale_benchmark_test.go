package e2e

import (
	"io"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkTenTimes gives the time for ten times the pieces, regions or shares, over the time for the smaller number.
// Each is the whole life of that many blocks: making them, one read of them all, and closing them.
func BenchmarkTenTimes(b *testing.B) {
	for _, of := range []struct {
		name  string
		fewer int
		// share returns the initiator's list of the blocks of pool in the given order, and what to close.
		share func(p *conformance.Pair, pool *ferry.Region, order []int) (ferry.List, []io.Closer)
	}{{"pieces", 100_000, sharePieces}, {"regions", 10_000, shareRegions}, {"shares", 10_000, shareEach}} {
		b.Run(of.name, func(b *testing.B) {
			p := newPair(b, ferry.Config{})
			p.Ctx = b.Context()
			// Both numbers draw on one pool, so that neither has the caches to itself.
			pool, mine := Must(p.Owner.Register(Filled(1, 10*of.fewer*scaleBlock))), p.Local(Filled(2, 10*of.fewer*scaleBlock))
			seconds := func(count int) float64 {
				from, to := rand.Perm(10 * of.fewer)[:count], rand.Perm(10 * of.fewer)[:count]
				runtime.GC()
				start := time.Now()
				remote, opened := of.share(p, pool, from)
				Check(b, p.Copy(mine.Blocks(scaleBlock).Pick(to), remote))
				for _, c := range opened {
					Check(b, c.Close())
				}
				return time.Since(start).Seconds()
			}
			var ratios, times []float64
			for b.Loop() {
				fewer, more := seconds(of.fewer), seconds(10*of.fewer)
				ratios, times = append(ratios, more/fewer), append(times, more/float64(10*of.fewer))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stats.Median(ratios), "times")
			b.ReportMetric(1e9*stats.Median(times), "ns/each")
		})
	}
}

const scaleBlock = 256

func sharePieces(p *conformance.Pair, pool *ferry.Region, order []int) (ferry.List, []io.Closer) {
	share, remote := p.Share(pool.All())
	return remote.Blocks(scaleBlock).Pick(order), []io.Closer{remote, share}
}

func shareRegions(p *conformance.Pair, pool *ferry.Region, order []int) (ferry.List, []io.Closer) {
	var lists []ferry.List
	var regions []io.Closer
	for _, i := range order {
		region := Must(p.Owner.Register(pool.Bytes()[i*scaleBlock:][:scaleBlock]))
		lists, regions = append(lists, region.All()), append(regions, region)
	}
	_, remote := p.Share(ferry.Concat(lists...))
	return remote.All(), append(regions, remote)
}

func shareEach(p *conformance.Pair, pool *ferry.Region, order []int) (ferry.List, []io.Closer) {
	var lists []ferry.List
	var opened []io.Closer
	for _, i := range order {
		share, remote := p.Share(pool.Range(int64(i)*scaleBlock, scaleBlock))
		lists, opened = append(lists, remote.All()), append(opened, remote, share)
	}
	return ferry.Concat(lists...), opened
}
