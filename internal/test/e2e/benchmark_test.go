package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/test/conformance"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// These measure what "ferry bench" cannot see from outside. docs/reference/performance.md has their results.

// The KV cache of Llama-3.1-70B at TP8, and one prompt of 8,192 tokens in it.
const (
	layers         = 160
	blocksPerLayer = 81920
	promptBlocks   = 81920
	blockSize      = 4096
)

// BenchmarkPickAndPrepare picks at random from 13 million blocks, for one side of a copy and for both.
func BenchmarkPickAndPrepare(b *testing.B) {
	agent := newAgent(b, "agent", ferry.Config{})
	memory := Must(agent.Alloc(blocksPerLayer * blockSize)) // never touched, so it takes no room
	regions := make([]*ferry.Region, layers)
	for i := range regions {
		regions[i] = Must(agent.Register(memory.Bytes()))
	}
	var pool ferry.List
	listBytes := AllocatedBy(func() {
		lists := make([]ferry.List, layers)
		for i, region := range regions {
			lists[i] = region.Blocks(blockSize)
		}
		pool = ferry.Concat(lists...)
	})
	indices := make([]int, promptBlocks)
	for i := range indices {
		indices[i] = rand.IntN(pool.Len())
	}
	for name, other := range map[string]func() ferry.List{"one side": memory.All, "both sides": func() ferry.List { return pool.Pick(indices) }} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				Must(agent.Prepare(pool.Pick(indices), other()))
			}
			b.ReportMetric(float64(listBytes), "B/pool")
		})
	}
}

// BenchmarkRestart sets the time that Start takes beside that of the whole transfer.
func BenchmarkRestart(b *testing.B) {
	onBothTransports(b, func(b *testing.B, p *conformance.Pair) {
		const size = promptBlocks * blockSize
		local := p.Local(Filled(1, size)).Blocks(blockSize).Pick(rand.Perm(promptBlocks))
		request := Must(p.Initiator.Prepare(p.Remote(Filled(2, size)).All(), local))
		var starting time.Duration
		run := func() {
			began := time.Now()
			Check(b, request.Start(b.Context(), noOptions))
			starting += time.Since(began)
			Check(b, request.Wait())
		}
		for range 3 {
			run()
		}
		starting = 0
		b.ReportAllocs()
		for b.Loop() {
			run()
		}
		b.ReportMetric(float64(starting)/float64(b.N), "ns/Start")
	})
}

// BenchmarkExtraMemory counts what two new agents allocate for one copy, at two sizes.
func BenchmarkExtraMemory(b *testing.B) {
	for _, mebibytes := range []int{64, 4096} {
		b.Run(fmt.Sprint(mebibytes, "MiB"), func(b *testing.B) {
			onBothTransports(b, func(b *testing.B, p *conformance.Pair) {
				repeated := func(r *ferry.Region) ferry.List { return r.Strided(0, blockSize, 0, mebibytes<<20/blockSize) }
				remote, local := repeated(p.Remote(make([]byte, blockSize))), repeated(p.Local(make([]byte, blockSize)))
				first := AllocatedBy(func() { Check(b, p.Copy(remote, local)) })
				for b.Loop() {
					Check(b, p.Copy(remote, local))
				}
				b.ReportMetric(float64(first), "B/first-copy")
			})
		})
	}
}

// BenchmarkIdle gives the share of a core that two connected agents use between them.
func BenchmarkIdle(b *testing.B) {
	onBothTransports(b, func(b *testing.B, p *conformance.Pair) {
		Check(b, p.Copy(p.Remote(make([]byte, 8<<20)).All(), p.Local(make([]byte, 8<<20)).All()))
		debug.FreeOSMemory() // or the runtime would do it on the clock, for earlier benchmarks
		before := cpuTime(b)
		for b.Loop() {
			time.Sleep(5 * time.Second)
		}
		b.ReportMetric(100*float64(cpuTime(b)-before)/float64(b.Elapsed()), "%core")
	})
}

func onBothTransports(b *testing.B, benchmark func(*testing.B, *conformance.Pair)) {
	for _, transport := range []struct {
		path   string
		config ferry.Config
	}{{"shm", ferry.Config{}}, {"tcp", tcpOnly()}} {
		b.Run(transport.path, func(b *testing.B) {
			p := newPair(b, transport.config)
			if p.Peer.Path() != transport.path {
				b.Skip(p.Peer.Fallback())
			}
			benchmark(b, p)
		})
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	Check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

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
