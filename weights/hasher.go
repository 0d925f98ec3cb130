package weights

import (
	"context"
	"runtime"
	"sync/atomic"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/digest"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
)

// A hasher makes the digests of a memory's chunks.
type hasher struct {
	agent *ferry.Agent
	memory
	key *digest.Key
	// stores has it read chunks that are not in host memory. Otherwise their digests are zero.
	stores bool
}

// each calls use with the digest of each of some chunks, on several goroutines.
func (h hasher) each(ctx context.Context, chunks []int, use func(chunk int, sum digest.Sum) error) error {
	var next atomic.Int64
	workers := max(1, min(runtime.GOMAXPROCS(0), len(chunks)/8))
	return parallel.Each(ctx, workers, parallel.Range(workers), func(ctx context.Context, _ int) error {
		w := hashWorker{hasher: h, Hasher: digest.Hasher{Key: h.key}}
		defer w.close()
		for i := int(next.Add(1) - 1); i < len(chunks) && ctx.Err() == nil; i = int(next.Add(1) - 1) {
			sum, err := w.hash(ctx, chunks[i])
			if err != nil {
				return err
			} else if err := use(chunks[i], sum); err != nil {
				return err
			}
		}
		return ctx.Err()
	})
}

type hashWorker struct {
	hasher
	digest.Hasher
	scratch *ferry.Region // for a chunk that is scattered, or is not in host memory
}

func (w *hashWorker) hash(ctx context.Context, chunk int) (sum digest.Sum, err error) {
	off, n := w.extent(chunk, chunk+1)
	ranges := w.layout.Memory(off, n)
	region, start := w.buffers[ranges[0].Buffer], ranges[0].Offset
	switch inHost := w.inHost(ranges); {
	case !inHost && !w.stores:
		return sum, nil
	case !inHost || len(ranges) > 1 || ranges[0].Count > 1:
		if err := w.gather(ctx, listOf(ranges, w.buffers...)); err != nil {
			return sum, err
		}
		region, start = w.scratch, 0
	}
	err = region.WithBytes(func(bytes []byte) { sum = w.Sum(bytes[start:][:n]) })
	return sum, err
}

func (w *hashWorker) gather(ctx context.Context, chunk ferry.List) (err error) {
	if w.scratch == nil || w.scratch.Size() < chunk.Size() {
		w.close()
		w.scratch, err = w.agent.Alloc(max(chunk.Size(), minChunk))
		if err != nil {
			return err
		}
	}
	return w.agent.Copy(ctx, w.scratch.Range(0, chunk.Size()), chunk, ferry.CopyOptions{})
}

func (w *hashWorker) close() {
	if w.scratch != nil {
		_ = w.scratch.Close() // only a store's can fail
	}
}
