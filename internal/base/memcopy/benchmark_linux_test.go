package memcopy

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"
)

// BenchmarkColdBlocks copies between a chunk that stays in the cache and blocks from all over a pool, as the two ends
// of a ring do. A large array of NumPy's starts 16 bytes into a page, so none of its blocks starts a cache line.
func BenchmarkColdBlocks(b *testing.B) {
	const poolSize, chunkSize, skewOfNumPy = 1 << 30, 256 << 10, 16
	pool, chunk := hugePool(b, poolSize+skewOfNumPy), make([]byte, chunkSize)
	var copier Copier
	for _, size := range []int{256, 4 << 10, 32 << 10} {
		for _, skew := range []int{0, skewOfNumPy} {
			blocks := make([][]byte, poolSize/size)
			for i, place := range rand.Perm(len(blocks)) {
				blocks[i] = pool[skew+place*size:][:size]
			}
			run := func(way string, copyChunk func(pieces [][]byte)) {
				b.Run(fmt.Sprintf("%s/size=%d/skew=%d", way, size, skew), func(b *testing.B) {
					b.SetBytes(chunkSize)
					count := chunkSize / size
					for at := 0; b.Loop(); at = (at + count) % len(blocks) {
						copyChunk(blocks[at:][:count])
					}
				})
			}
			run("gather", func(pieces [][]byte) { _ = copier.Gather(chunk, pieces, Cached) })
			run("scatter", func(pieces [][]byte) { _ = copier.Scatter(pieces, chunk, Streamed) })
		}
	}
}

// hugePool returns memory whose pages all exist, and are huge if the kernel has such.
func hugePool(b *testing.B, size int) []byte {
	pool, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = unix.Munmap(pool) })
	_ = unix.Madvise(pool, unix.MADV_HUGEPAGE)
	for i := 0; i < size; i += unix.Getpagesize() {
		pool[i] = 1
	}
	return pool
}
