// Package shard is the arithmetic of resharding: which bytes each rank reads from which other, so that tensors that are split
// one way come to be split another. It does no I/O.
//
// A rank describes what it holds as Shards, which make a [Layout]. A layout's packed bytes are its shards end to end, each
// row-major, in an order that does not depend on where they lie in memory. Ranks address each other only by packed offsets, so
// a layout's manifest has no addresses or strides. The sources' manifests make an [Index], and that and a layout make a [Plan].
//
// A large model has few distinct shapes. So tensors that are alike in all but name form a group, and are described and planned once.
package shard

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-xfer/ferry/internal/base/errs"
)

// Limits.
const (
	MaxName = 1024 // bytes in a tensor's name
	MaxDims = 32
	// MaxBytes bounds a tensor and a layout, so that offsets in bits do not overflow.
	MaxBytes = 1 << 56
)

// A Tensor is a whole tensor, as every rank knows it.
type Tensor struct {
	Name  string
	DType DType
	// Shape is empty for a scalar.
	Shape []int64
}

// A Shard is a box of a tensor, and where that lies in a rank's memory.
//
// Fused tensors, such as QKV, and stacked experts are several shards in one buffer, each with its own name. A rank may also hold
// several boxes of one name. For a padded tensor, Shape is the true shape and the box leaves the padding out.
//
// Names whose shards are the same in all else are tied. Their bytes are sent once.
type Shard struct {
	Name string
	// DType has its name in safetensors ("BF16") or in torch ("bfloat16").
	DType DType
	// Shape is the whole tensor's. It is empty for a scalar.
	Shape []int64
	// Start is the index of the box's first element. The default is the tensor's first.
	Start []int64
	// Extent is the box's shape, and may have zeros. By default the box reaches the tensor's end.
	Extent []int64

	// Buffer is the index of one of the rank's buffers.
	Buffer int
	// Offset is where the box's first element lies in the buffer, in bytes.
	Offset int64
	// Strides count elements, as torch's do. The default is row-major with no gaps.
	Strides []int64
}

// Split returns one rank's part of a dimension, as torch.chunk and DTensor cut it: the last parts may be short or empty.
// The rank must be at least 0, and less than ranks.
func Split(size int64, rank, ranks int) (start, extent int64) {
	each := (size + int64(ranks) - 1) / int64(ranks)
	start = min(size, each*int64(rank))
	return start, min(each, size-start)
}

// Size returns the tensor's size in bytes, or why there can be no such tensor. The error does not name it.
func (t Tensor) Size() (int64, error) {
	bits := int64(t.DType.Bits())
	if bits == 0 {
		return 0, fmt.Errorf("unknown dtype %.40q", t.DType)
	}
	if len(t.Shape) > MaxDims {
		return 0, fmt.Errorf("%d dimensions are more than %d", len(t.Shape), MaxDims)
	}
	for _, n := range t.Shape {
		if n < 0 {
			return 0, fmt.Errorf("shape %v has a negative dimension", t.Shape)
		}
		// An empty tensor's other dimensions are bounded too, since they make its strides.
		if max(n, 1) > MaxBytes*8/bits {
			return 0, fmt.Errorf("shape %v is larger than 64 PiB", t.Shape)
		}
		bits *= max(n, 1)
	}
	if slices.Contains(t.Shape, 0) {
		return 0, nil
	}
	if bits%8 != 0 {
		return 0, fmt.Errorf("shape %v of %s is not a whole number of bytes", t.Shape, t.DType)
	}
	return bits / 8, nil
}

// normal returns a checked shard that has no defaults, and the one name of its dtype. It may share slices with s.
func (s Shard) normal(bufferSizes []int64) (Shard, error) {
	if d, err := ParseDType(string(s.DType)); err == nil {
		s.DType = d
	}
	if _, err := (Tensor{s.Name, s.DType, s.Shape}).Size(); err != nil {
		return s, err
	}
	dims := len(s.Shape)
	for i, field := range [][]int64{s.Start, s.Extent, s.Strides} {
		if len(field) != 0 && len(field) != dims {
			return s, fmt.Errorf("the %s %v and the shape %v differ in length", [...]string{"start", "extent", "strides"}[i], field, s.Shape)
		}
	}
	if len(s.Start) == 0 {
		s.Start = origin[:dims]
	}
	if len(s.Extent) == 0 {
		s.Extent = make([]int64, dims)
		for i := range dims {
			s.Extent[i] = max(0, s.Shape[i]-s.Start[i])
		}
	}
	if err := s.box().checkInside(s.Shape); err != nil {
		return s, err
	}
	if len(s.Strides) == 0 {
		s.Strides = rowMajor(s.Extent)
	}
	if err := s.checkInBuffer(bufferSizes); err != nil {
		return s, err
	}
	if s.DType == float4Pair {
		s = s.unpaired()
	}
	if bits := s.DType.Bits(); bits%8 != 0 && !s.box().isEmpty() {
		if err := s.box().checkWholeBytes(s.DType, s.Shape); err != nil {
			return s, err
		}
		if !patternInBits(s.Extent, s.Strides, bits).isWholeBytes() {
			return s, fmt.Errorf("strides %v of %s split a byte", s.Strides, s.DType)
		}
	}
	return s, nil
}

var origin [MaxDims]int64

func (s Shard) box() box { return box{s.Start, s.Extent} }

func (s Shard) checkInBuffer(sizes []int64) error {
	if s.box().isEmpty() {
		return nil
	}
	if s.Buffer < 0 || s.Buffer >= len(sizes) {
		return fmt.Errorf("it is in buffer %d, and there are %d", s.Buffer, len(sizes))
	}
	size := min(sizes[s.Buffer], MaxBytes)
	// room is how many elements the buffer has after the first.
	room := int64(-1)
	if s.Offset >= 0 && s.Offset <= size {
		room += (size - s.Offset) * 8 / int64(s.DType.Bits())
	}
	for i, stride := range s.Strides {
		switch steps := s.Extent[i] - 1; {
		case steps == 0:
		case stride < 0:
			return errors.New("a stride is negative")
		case stride > room/steps:
			room = -1
		default:
			room -= stride * steps
		}
	}
	if room < 0 {
		return fmt.Errorf("%v of %s with strides %v, at offset %d, does not lie in a buffer of %d bytes", s.Extent, s.DType, s.Strides, s.Offset, sizes[s.Buffer])
	}
	return nil
}

// unpaired describes a shard of float4Pair as safetensors would, so that the two match.
func (s Shard) unpaired() Shard {
	if len(s.Shape) == 0 {
		s.Shape, s.Start, s.Extent, s.Strides = []int64{1}, []int64{0}, []int64{1}, []int64{1}
	}
	s.DType, s.Shape, s.Start, s.Extent, s.Strides = float4, slices.Clone(s.Shape), slices.Clone(s.Start), slices.Clone(s.Extent), slices.Clone(s.Strides)
	last := len(s.Shape) - 1
	if s.Extent[last] == 1 {
		s.Strides[last] = 1
	}
	s.Shape[last] *= 2
	s.Start[last] *= 2
	s.Extent[last] *= 2
	for i := range last {
		s.Strides[i] *= 2
	}
	return s
}

func tensorError(name, format string, args ...any) error {
	return errs.New(errs.ErrRange, "tensor %q: %w", name, fmt.Errorf(format, args...))
}
