package shard

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// A box is a range of indices in each of a tensor's dimensions. Its slices are never changed.
type box struct{ start, extent []int64 }

// String writes the box as a slicing in Python.
func (b box) String() string {
	ranges := make([]string, len(b.start))
	for i, start := range b.start {
		ranges[i] = fmt.Sprintf("%d:%d", start, start+b.extent[i])
	}
	return "[" + strings.Join(ranges, ", ") + "]"
}

func (b box) isEmpty() bool { return slices.Contains(b.extent, 0) }

func (b box) size(bits int) int64 { return product(b.extent) * int64(bits) / 8 }

func (b box) clone() box { return box{slices.Clone(b.start), slices.Clone(b.extent)} }

func (b box) compare(other box) int {
	return cmp.Or(slices.Compare(b.start, other.start), slices.Compare(b.extent, other.extent))
}

func (b box) appendTo(out []byte) []byte { return appendNumbers(appendNumbers(out, b.start), b.extent) }

func (b box) checkInside(shape []int64) error {
	for i, size := range shape {
		if b.start[i] < 0 || b.extent[i] < 0 || b.extent[i] > size-b.start[i] {
			return fmt.Errorf("the box %v does not lie in the shape %v", b, shape)
		}
	}
	return nil
}

// checkWholeBytes refuses a box whose edges lie inside the bytes of the whole tensor. Boxes that pass still do when they are cut by each other.
func (b box) checkWholeBytes(dtype DType, shape []int64) error {
	// bits is the size of one step in dimension i.
	for i, bits := len(shape)-1, int64(dtype.Bits()); i >= 0 && bits%8 != 0; i, bits = i-1, bits*shape[i] {
		isAligned := bits*shape[i]%8 == 0 && bits*b.start[i]%8 == 0 && bits*b.extent[i]%8 == 0
		if !isAligned && b.extent[i] != shape[i] {
			return fmt.Errorf("the box %v splits a byte of %s %v", b, dtype, shape)
		}
	}
	return nil
}

func (b box) meets(other box) bool {
	for i, start := range b.start {
		if start >= other.start[i]+other.extent[i] || other.start[i] >= start+b.extent[i] {
			return false
		}
	}
	return true
}

// cut returns the part of b that is inside other, which it must meet, and appends the parts outside.
func (b box) cut(other box, outside []box) (box, []box) {
	inside := b.clone()
	for i := range b.start {
		start, end := b.start[i], b.start[i]+b.extent[i]
		from, to := max(start, other.start[i]), min(end, other.start[i]+other.extent[i])
		for _, side := range [][2]int64{{start, from}, {to, end}} {
			if side[0] < side[1] {
				part := inside.clone()
				part.start[i], part.extent[i] = side[0], side[1]-side[0]
				outside = append(outside, part)
			}
		}
		inside.start[i], inside.extent[i] = from, to-from
	}
	return inside, outside
}

// patternOf returns where a part of b lies, counting from b's first byte, if b has the given strides.
func (b box) patternOf(part box, strides []int64, bits int) pattern {
	p := patternInBits(part.extent, strides, bits)
	for i, stride := range strides {
		p.offset += (part.start[i] - b.start[i]) * stride * int64(bits)
	}
	p.offset /= 8
	p.size /= 8
	for i := range p.dims {
		p.dims[i].stride /= 8
	}
	return p
}

func rowMajor(extent []int64) []int64 {
	strides := make([]int64, len(extent))
	for i, stride := len(extent)-1, int64(1); i >= 0; i, stride = i-1, stride*extent[i] {
		strides[i] = stride
	}
	return strides
}

func product(numbers []int64) int64 {
	result := int64(1)
	for _, n := range numbers {
		result *= n
	}
	return result
}

func appendNumbers(out []byte, numbers []int64) []byte {
	for _, n := range numbers {
		out = binary.AppendUvarint(out, uint64(n))
	}
	return out
}
