package cuda_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/stats"
	"github.com/ferry-xfer/ferry/internal/driver/cu"
	"github.com/ferry-xfer/ferry/internal/test/cudatest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// BenchmarkBesideMemcpy takes turns with one cuMemcpy of as many bytes, to or from memory of cuMemHostAlloc, and
// reports medians. The scattered blocks are picked at random, on both sides, from pools of twice their size.
func BenchmarkBesideMemcpy(b *testing.B) {
	const block = 4096
	blocks := 81_920
	if !cudatest.Real {
		blocks = 2048 // only to show that it works: the fake's speed means nothing
	}
	size := block * blocks
	for _, c := range []struct {
		name                string
		toDevice, scattered bool
	}{
		{"to_device", true, false},
		{"to_host", false, false},
		{"scattered_to_device", true, true},
		{"scattered_to_host", false, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := newFixture(b, cudatest.Use(b))
			gpu := s.driver.GPU(0)
			dst, readDst := s.pool(c.toDevice, 1, block, blocks, c.scattered)
			src, readSrc := s.pool(!c.toDevice, 2, block, blocks, c.scattered)
			to, from := cu.AddressOf(gpu.Pinned(size)), gpu.Tensor(make([]byte, size)).Start
			if c.toDevice {
				to, from = from, to
			}
			request := Must(s.Prepare(dst, src))
			run := func() {
				Check(b, request.Start(b.Context(), ferry.CopyOptions{}))
				Check(b, request.Wait())
			}
			run() // which page-locks the host's pool

			var ours, theirs []float64
			for b.Loop() {
				ours = append(ours, timeOf(run))
				theirs = append(theirs, timeOf(func() { Check(b, gpu.Memcpy(to, from, size)) }))
			}
			WantBytes(b, readDst(), readSrc())
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(size)/stats.Median(ours), "GB/s")
			b.ReportMetric(float64(size)/stats.Median(theirs), "memcpy-GB/s")
			b.ReportMetric(stats.Median(theirs)/stats.Median(ours), "ratio")
		})
	}
}

// pool returns half the blocks of a new region, and a way to read them.
func (s fixture) pool(onDevice bool, seed byte, block, blocks int, scattered bool) (ferry.List, func() []byte) {
	kind := inHost
	if onDevice {
		kind = onGPU(false)
	}
	r, read := kind(s, Noise(seed, 2*block*blocks))
	if !scattered {
		return r.Range(0, int64(block*blocks)), func() []byte { return read()[:block*blocks] }
	}
	picks := rand.New(rand.NewPCG(uint64(seed), 0)).Perm(2 * blocks)[:blocks]
	return r.Blocks(int64(block)).Pick(picks), func() []byte { return picked(read(), block, picks) }
}

// timeOf returns nanoseconds.
func timeOf(work func()) float64 {
	began := time.Now()
	work()
	return float64(time.Since(began))
}
