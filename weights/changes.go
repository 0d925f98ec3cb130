package weights

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/digest"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
)

// changes finds the chunks of a publisher that differ from the step before. The digests never leave the process.
type changes struct {
	agent *ferry.Agent
	memory
	hashStores bool
	key        *digest.Key

	// These have an element for each chunk.
	frozen  []bool
	digests [][16]byte
	steps   []int64 // at which it last changed
}

func newChanges(agent *ferry.Agent, m memory, cfg PublisherConfig) (*changes, error) {
	key, err := digest.NewKey()
	if err != nil {
		return nil, err
	}
	c := &changes{agent: agent, memory: m, hashStores: cfg.HashStores, key: key}
	c.frozen, c.digests, c.steps = make([]bool, m.chunks()), make([][16]byte, m.chunks()), slices.Repeat([]int64{never}, m.chunks())
	promised := make(map[string]bool)
	for _, name := range cfg.Frozen {
		promised[name] = true
	}
	chunk := 0
	for span := range m.layout.Spans() {
		frozen := slices.ContainsFunc(span.Names, func(name string) bool { return promised[name] })
		for ; m.cuts[chunk] < span.Offset+span.Size; chunk++ {
			c.frozen[chunk] = frozen
		}
	}
	return c, nil
}

// find returns the history as of a step. If it fails, the chunks that it has marked stay marked, so no change is forgotten.
func (c *changes) find(ctx context.Context, step int64) (history, error) {
	var next atomic.Int64
	workers := max(1, min(runtime.GOMAXPROCS(0), c.chunks()/8))
	err := parallel.Each(ctx, workers, parallel.Range(workers), func(ctx context.Context, _ int) error {
		h := hasher{changes: c, Hasher: digest.Hasher{Key: c.key}}
		defer h.close()
		for i := int(next.Add(1) - 1); i < c.chunks(); i = int(next.Add(1) - 1) {
			same, err := h.isSame(ctx, i)
			if err != nil {
				return err
			} else if !same || c.steps[i] == never {
				c.steps[i] = step
			}
		}
		return nil
	})
	return historyOf(c.memory, c.steps), err
}

// A hasher is one goroutine's part of find.
type hasher struct {
	*changes
	digest.Hasher
	scratch *ferry.Region // for a chunk that is scattered, or is not in host memory
}

func (h *hasher) isSame(ctx context.Context, chunk int) (bool, error) {
	if ctx.Err() != nil || h.frozen[chunk] {
		return true, ctx.Err()
	}
	off, n := h.extent(chunk, chunk+1)
	ranges := h.layout.Memory(off, n)
	region, start := h.buffers[ranges[0].Buffer], ranges[0].Offset // a chunk is of one shard, and so in one buffer
	switch inHost := region.Bytes() != nil; {
	case !inHost && !h.hashStores:
		return false, nil
	case !inHost || len(ranges) > 1 || ranges[0].Count > 1:
		if err := h.gather(ctx, listOf(ranges, h.buffers...)); err != nil {
			return false, err
		}
		region, start = h.scratch, 0
	}
	var sum [16]byte
	if err := region.WithBytes(func(bytes []byte) { sum = h.Sum(bytes[start:][:n]) }); err != nil {
		return false, err
	}
	same := sum == h.digests[chunk]
	h.digests[chunk] = sum
	return same, nil
}

func (h *hasher) gather(ctx context.Context, chunk ferry.List) (err error) {
	if h.scratch == nil || h.scratch.Size() < chunk.Size() {
		h.close()
		h.scratch, err = h.agent.Alloc(max(chunk.Size(), minChunk))
		if err != nil {
			return err
		}
	}
	return h.agent.Copy(ctx, h.scratch.Range(0, chunk.Size()), chunk, ferry.CopyOptions{})
}

func (h *hasher) close() {
	if h.scratch != nil {
		_ = h.scratch.Close() // only a store's can fail
	}
}
