package weights

import (
	"encoding/hex"
	"slices"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/weights/shard"
)

// A DType names a type of element, as safetensors does ("BF16") or as PyTorch does ("bfloat16").
type DType string

// A Tensor describes a whole tensor.
type Tensor struct {
	Name  string
	DType DType
	Shape []int64
}

// A Shard is a box of a tensor, and where it lies in a [Model]'s buffers.
//
// A fused tensor, such as QKV or stacked experts, is several shards in one buffer. Tied weights are shards with the same buffer,
// offset and box, and are sent once. Names that a subscriber ties must be tied by the publisher too, if it has more than one of them.
// A box leaves any padding out.
type Shard struct {
	Name  string
	DType DType
	// Shape is that of the whole tensor. A scalar has none.
	Shape []int64
	// Start and Extent give the box, in elements. The defaults are the tensor's start, and all that follows Start.
	Start, Extent []int64
	// Buffer is an index of Model.Buffers, and Offset is the byte in it at which the box starts.
	Buffer int
	Offset int64
	// Strides are in elements, as PyTorch's are. The default is row-major over Extent.
	Strides []int64
}

// A Model is one rank's part of the tensors.
type Model struct {
	// Buffers are regions of the member's agent. They are the caller's, who keeps them open until the member is closed.
	Buffers []*ferry.Region
	Shards  []Shard
}

// Split returns one rank's part of a dimension, as torch.chunk and DTensor cut it: the last parts may be short or empty.
func Split(size int64, rank, ranks int) (start, extent int64) { return shard.Split(size, rank, ranks) }

const (
	maxManifest = 2 << 20 // it must fit in a message
	minChunk    = 256 << 10
	maxChunks   = 1 << 18 // apart from the short ones at the ends of tensors
)

// A memory is a checked model. Offsets in this package count its packed bytes, which are the shards end to end.
type memory struct {
	buffers []*ferry.Region
	layout  *shard.Layout
	// cuts has the offset of each chunk, and then the size. No chunk spans two tensors.
	cuts []int64
}

func newMemory(m Model) (memory, error) {
	sizes := make([]int64, len(m.Buffers))
	for i, buffer := range m.Buffers {
		if buffer == nil {
			return memory{}, errs.New(errs.ErrRange, "buffer %d is nil", i)
		}
		sizes[i] = buffer.Size()
	}
	shards := make([]shard.Shard, len(m.Shards))
	for i, s := range m.Shards {
		shards[i] = shard.Shard{
			Name: s.Name, DType: shard.DType(s.DType), Shape: s.Shape, Start: s.Start, Extent: s.Extent,
			Buffer: s.Buffer, Offset: s.Offset, Strides: s.Strides,
		}
	}
	layout, err := shard.NewLayout(shards, sizes)
	if err != nil {
		return memory{}, err
	} else if size := len(layout.Manifest()); size > maxManifest {
		return memory{}, errs.New(errs.ErrLimit, "the shards take %d bytes to describe, and the most is %d", size, maxManifest)
	}
	var cuts []int64
	chunk := minChunk * (1 + layout.Size()/(minChunk*maxChunks))
	for span := range layout.Spans() {
		for off := span.Offset; off < span.Offset+span.Size; off += chunk {
			cuts = append(cuts, off)
		}
	}
	return memory{slices.Clone(m.Buffers), layout, append(cuts, layout.Size())}, nil
}

func (m memory) size() int64 { return m.layout.Size() }

func (m memory) chunks() int { return len(m.cuts) - 1 }

// extent returns the bytes of chunks i to j-1.
func (m memory) extent(i, j int) (off, n int64) { return m.cuts[i], m.cuts[j] - m.cuts[i] }

// digest is the same for two memories that have the same packed bytes.
func (m memory) digest() string {
	digest := m.layout.Digest()
	return hex.EncodeToString(digest[:])
}

func (m memory) inHost(ranges []shard.Range) bool {
	return !slices.ContainsFunc(ranges, func(r shard.Range) bool { return m.buffers[r.Buffer].Bytes() == nil })
}

func (m memory) all() ferry.List { return listOf(m.layout.Memory(0, m.size()), m.buffers...) }

func listOf(ranges []shard.Range, buffers ...*ferry.Region) ferry.List {
	lists := make([]ferry.List, len(ranges))
	for i, r := range ranges {
		lists[i] = buffers[r.Buffer].Strided(r.Offset, r.Size, r.Stride, r.Count)
	}
	return ferry.Concat(lists...)
}
