package weights

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/parallel"
)

// changes finds the chunks of a publisher that differ from the step before.
//
// A digest is GMAC under a random key, and neither leaves the process. So two different chunks of n blocks of 16 bytes have the same digest
// with a chance of at most (n+1)/2^128, whatever their bytes. That is a proof, which faster hashes lack, at several times SHA-256's speed.
type changes struct {
	agent *ferry.Agent
	memory
	hashStores bool
	gmac       cipher.AEAD

	// These have an element for each chunk.
	frozen  []bool
	digests [][16]byte
	steps   []int64 // at which it last changed
}

func newChanges(agent *ferry.Agent, m memory, cfg PublisherConfig) (*changes, error) {
	key := make([]byte, 16)
	rand.Read(key)
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	c := &changes{agent: agent, memory: m, hashStores: cfg.HashStores}
	c.gmac, err = cipher.NewGCM(block)
	if err != nil {
		return nil, err
	}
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
		h := hasher{changes: c}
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
	scratch *ferry.Region // for a chunk that is scattered, or is not in host memory
	nonce   [12]byte
	digest  [16]byte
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
	if err := region.WithBytes(func(bytes []byte) { h.gmac.Seal(h.digest[:0], h.nonce[:], nil, bytes[start:][:n]) }); err != nil {
		return false, err
	}
	same := h.digest == h.digests[chunk]
	h.digests[chunk] = h.digest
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
