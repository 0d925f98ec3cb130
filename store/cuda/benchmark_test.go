package cuda_test

import (
	"errors"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

const benchBlock = 4096

var benchBlocks = flag.Int("blocks", 81_920, "how many blocks BenchmarkBesideMemcpy copies")

// BenchmarkBesideMemcpy copies blocks that are picked at random, on both sides, from pools of twice their size. It takes
// turns with cuMemcpyAsync, which is what cudaMemcpyAsync calls: once for each of the same blocks, and once for as many
// bytes in one block. It reports medians.
func BenchmarkBesideMemcpy(b *testing.B) {
	blocks := *benchBlocks
	if !cudatest.Real {
		blocks = min(blocks, 2048) // only to show that it works: the fake's speed means nothing
	}
	size := int64(benchBlock * blocks)
	for _, c := range []struct {
		name                 string
		toDevice, fromDevice bool
	}{{"to_device", true, false}, {"to_host", false, true}, {"on_device", true, true}} {
		b.Run(c.name, func(b *testing.B) {
			s := newFixture(b, cudatest.Use(b))
			dst, src := s.scatteredPool(c.toDevice, 1, blocks), s.scatteredPool(c.fromDevice, 2, blocks)
			request := Must(s.Prepare(dst.list, src.list))
			ours := func() error { return errors.Join(request.Start(b.Context(), ferry.CopyOptions{}), request.Wait()) }
			Check(b, ours()) // the baselines would hide a wrong copy, so this one is compared
			WantBytes(b, dst.picked(), src.picked())

			gpu := s.driver.GPU(0)
			stream := gpu.Stream()
			var ferryTimes, eachTimes, oneTimes []float64
			for b.Loop() {
				ferryTimes = append(ferryTimes, timeOf(b, ours))
				gpu.Do(func(c cu.Current) error {
					eachTimes = append(eachTimes, timeOf(b, func() error {
						for i := range blocks {
							if err := c.Copy(stream, dst.block(i), src.block(i), benchBlock); err != nil {
								return err
							}
						}
						return c.Drain(stream)
					}))
					oneTimes = append(oneTimes, timeOf(b, func() error {
						return errors.Join(c.Copy(stream, dst.start, src.start, size), c.Drain(stream))
					}))
					return nil
				})
			}
			took, each, one := stats.Median(ferryTimes), stats.Median(eachTimes), stats.Median(oneTimes)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(size)/took, "GB/s")
			b.ReportMetric(float64(size)/each, "each-block-GB/s")
			b.ReportMetric(each/took, "each-block-ratio")
			b.ReportMetric(float64(size)/one, "one-block-GB/s")
			b.ReportMetric(one/took, "one-block-ratio")
		})
	}
}

// A scatteredPool is half the blocks of a new region. In host memory it is page-locked, as the baselines need.
type scatteredPool struct {
	list  ferry.List
	start cu.Address
	picks []int
	read  func() []byte
}

func (s fixture) scatteredPool(onDevice bool, seed byte, blocks int) (p scatteredPool) {
	content := Noise(seed, 2*benchBlock*blocks)
	var region *ferry.Region
	if onDevice {
		m := s.tensor(0, content)
		region, p.start, p.read = m.Region, m.Start, m.content
	} else {
		pinned := s.driver.GPU(0).Pinned(len(content))
		copy(pinned, content)
		region = s.closedFirst(Must(s.Register(pinned)))
		p.start, p.read = cu.AddressOf(pinned), region.Bytes
	}
	p.picks = rand.New(rand.NewPCG(uint64(seed), 0)).Perm(2 * blocks)[:blocks]
	p.list = region.Blocks(benchBlock).Pick(p.picks)
	return p
}

func (p scatteredPool) block(i int) cu.Address { return p.start.Plus(int64(p.picks[i]) * benchBlock) }

func (p scatteredPool) picked() []byte { return picked(p.read(), benchBlock, p.picks) }

// timeOf returns nanoseconds.
func timeOf(b *testing.B, work func() error) float64 {
	began := time.Now()
	Check(b, work())
	return float64(time.Since(began))
}
