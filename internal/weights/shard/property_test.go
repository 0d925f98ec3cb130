package shard

import (
	"bytes"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The reference in this file moves one bit of one element at a time, and shares no arithmetic with the package.

// A rank is shards with their memory.
type rank struct {
	shards  []Shard
	buffers [][]byte
}

// indices gives every index of a box of the given extent.
func indices(extent []int64) iter.Seq[[]int64] {
	return func(yield func([]int64) bool) {
		index := make([]int64, len(extent))
		for more := !slices.Contains(extent, 0); more && yield(index); {
			more = false
			for i := len(index) - 1; i >= 0 && !more; i-- {
				index[i] = (index[i] + 1) % extent[i]
				more = index[i] > 0
			}
		}
	}
}

// sliced returns the rank's buffers with each shard set to its slice of the whole tensor.
func (r *rank) sliced(wholes map[string][]byte) [][]byte {
	var buffers [][]byte
	for _, b := range r.buffers {
		buffers = append(buffers, slices.Clone(b))
	}
	for _, s := range r.shards {
		bits := int64(s.DType.Bits())
		for index := range indices(s.Extent) {
			var element, stored int64
			for i, n := range index {
				element, stored = element*s.Shape[i]+s.Start[i]+n, stored+n*s.Strides[i]
			}
			for bit := range bits {
				from, to := element*bits+bit, s.Offset*8+stored*bits+bit
				b := &buffers[s.Buffer][to/8]
				*b = *b&^(1<<(to%8)) | wholes[s.Name][from/8]>>(from%8)&1<<(to%8)
			}
		}
	}
	return buffers
}

func (r *rank) layout(t rapid.TB) *Layout {
	var sizes []int64
	for _, b := range r.buffers {
		sizes = append(sizes, int64(len(b)))
	}
	l, err := NewLayout(r.shards, sizes)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func pieces(buffers [][]byte, ranges []Range) (pieces [][]byte) {
	for _, r := range ranges {
		for i := range int64(r.Count) {
			pieces = append(pieces, buffers[r.Buffer][r.Offset+i*r.Stride:][:r.Size])
		}
	}
	return pieces
}

func gather(buffers [][]byte, ranges []Range) []byte {
	return slices.Concat(pieces(buffers, ranges)...)
}

// transfer carries out reads, and returns how many bytes they moved.
func transfer(t rapid.TB, reads []Read, packed, buffers [][]byte) (moved int64) {
	for _, read := range reads {
		data := gather([][]byte{packed[read.Source]}, read.Src)
		moved += int64(len(data))
		if room := len(gather(buffers, read.Dst)); room != len(data) || room == 0 {
			t.Fatalf("a read of %d bytes into %d", len(data), room)
		}
		for _, piece := range pieces(buffers, read.Dst) {
			data = data[copy(piece, data):]
		}
	}
	return moved
}

func noise(seed uint64, size int64) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b)
	return b
}

func between(t *rapid.T, least, most int64) int64 { return rapid.Int64Range(least, most).Draw(t, "n") }

// grain returns how many elements of the last dimension make whole bytes.
func grain(d DType) int64 { return map[bool]int64{true: 1, false: 4}[d.Bits()%8 == 0] }

func drawTensors(t *rapid.T) (tensors []Tensor) {
	for i := range between(t, 1, 5) {
		tensor := Tensor{DType: rapid.SampledFrom([]DType{"U8", "BF16", "F32", "complex128", "F4", "F6_E2M3"}).Draw(t, "dtype")}
		for range between(t, min(grain(tensor.DType)-1, 1), 4) {
			tensor.Shape = append(tensor.Shape, rapid.SampledFrom([]int64{3, 4, 5, 2, 1, 3, 4, 0}).Draw(t, "size"))
		}
		if last := len(tensor.Shape) - 1; last >= 0 {
			tensor.Shape[last] *= grain(tensor.DType)
		}
		if i > 0 && rapid.Bool().Draw(t, "like the last") {
			tensor = tensors[i-1]
		}
		tensor.Name = fmt.Sprint("layer.", i)
		tensors = append(tensors, tensor)
	}
	return tensors
}

// drawTiling cuts a box in two at random, depth times over. Some of the boxes may be empty.
func drawTiling(t *rapid.T, b box, grain int64, depth int64) []box {
	if depth == 0 || len(b.start) == 0 {
		return []box{b}
	}
	i, unit := between(t, 0, int64(len(b.start)-1)), int64(1)
	if int(i) == len(b.start)-1 {
		unit = grain
	}
	low, high := b.clone(), b.clone()
	low.extent[i] = between(t, 0, b.extent[i]/unit) * unit
	high.start[i], high.extent[i] = b.start[i]+low.extent[i], b.extent[i]-low.extent[i]
	return append(drawTiling(t, low, grain, depth-1), drawTiling(t, high, grain, depth-1)...)
}

func drawBoxes(t *rapid.T, tensor Tensor) []box {
	return drawTiling(t, box{make([]int64, len(tensor.Shape)), tensor.Shape}, grain(tensor.DType), between(t, 0, 3))
}

// hold puts a box at the end of one of the rank's buffers, with its dimensions in any order and gaps between its rows.
func (r *rank) hold(t *rapid.T, tensor Tensor, b box) {
	dims, unit := len(b.extent), grain(tensor.DType)
	order := make([]int, dims)
	for i := range order {
		order[i] = dims - 1 - i
	}
	isPlain := rapid.Bool().Draw(t, "plain")
	if fixed := int(min(unit-1, 1)); !isPlain {
		copy(order[fixed:], rapid.Permutation(order[fixed:]).Draw(t, "order"))
	}
	strides, elements := make([]int64, dims), int64(1)
	for _, i := range order {
		strides[i] = elements
		elements *= b.extent[i]
		if !isPlain {
			elements += between(t, 0, 1) * unit
		}
	}
	buffer := int(between(t, 0, int64(len(r.buffers))))
	if buffer == len(r.buffers) {
		r.buffers = append(r.buffers, nil)
	}
	offset := int64(len(r.buffers[buffer])) + between(t, 0, 1)
	r.buffers[buffer] = noise(999, offset+elements*int64(tensor.DType.Bits())/8)
	r.shards = append(r.shards, Shard{tensor.Name, tensor.DType, tensor.Shape, b.start, b.extent, buffer, offset, strides})
}

func TestAnyShardingBecomesAnyOtherAsPlainSlicingWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sources, wholes := make([]rank, between(t, 1, 5)), map[string][]byte{}
		var dst rank
		var tilings [][]box
		var mine []box
		tensors := drawTensors(t)
		for i, tensor := range tensors {
			size, _ := tensor.Size()
			wholes[tensor.Name] = noise(uint64(i), size)
			// Tensors that are alike are often split alike, which makes groups.
			if i == 0 || tensor.DType != tensors[i-1].DType || !slices.Equal(tensor.Shape, tensors[i-1].Shape) || between(t, 0, 3) == 3 {
				tilings, mine = nil, drawBoxes(t, tensor)
				mine = mine[between(t, 0, int64(len(mine)-1)):]
				for range between(t, 1, 2) {
					tilings = append(tilings, drawBoxes(t, tensor))
				}
			}
			for j, b := range slices.Concat(tilings...) {
				sources[j%len(sources)].hold(t, tensor, b)
				if between(t, 0, 3) == 3 {
					sources[between(t, 0, int64(len(sources)-1))].hold(t, tensor, b)
				}
			}
			for _, b := range mine {
				dst.hold(t, tensor, b)
			}
		}
		checkResharding(t, wholes, sources, dst, func(most int64) int64 { return between(t, 1, most) })
	})
}

// checkResharding fills dst in chunks of the sizes that next gives.
func checkResharding(t rapid.TB, wholes map[string][]byte, sources []rank, dst rank, next func(most int64) int64) {
	var manifests, packed [][]byte
	for _, s := range sources {
		l := s.layout(t)
		manifests, packed = append(manifests, l.Manifest()), append(packed, gather(s.sliced(wholes), l.Memory(0, l.Size())))
	}
	index, err := NewIndex(manifests)
	if err != nil {
		t.Fatal(err)
	}
	for i := range sources {
		if index.Size(i) != int64(len(packed[i])) {
			t.Fatalf("source %d has %d bytes, and the index says %d", i, len(packed[i]), index.Size(i))
		}
	}
	layout, want := dst.layout(t), dst.sliced(wholes)
	wantPacked := gather(want, layout.Memory(0, layout.Size()))
	for i, l := range []*Layout{layout, layout.Packed()} {
		buffers := [][][]byte{dst.buffers, {make([]byte, l.Size())}}[i]
		plan, err := NewPlan(l, index, len(wantPacked))
		if err != nil {
			t.Fatal(err)
		}
		for off := int64(0); off < l.Size(); {
			n := next(l.Size() - off)
			reads := plan.Reads(off, n)
			if moved := transfer(t, reads, packed, buffers); moved != n {
				t.Fatalf("%d bytes were read for %d", moved, n)
			}
			if got := gather(buffers, l.Memory(off, n)); !bytes.Equal(got, wantPacked[off:][:n]) {
				t.Fatalf("packed bytes %d to %d are %x, want %x", off, off+n, got, wantPacked[off:][:n])
			}
			for _, read := range reads {
				if !slices.Contains(plan.Sources(), read.Source) {
					t.Fatalf("source %d is not among %v", read.Source, plan.Sources())
				}
			}
			off += n
		}
	}
	if !slices.EqualFunc(dst.buffers, want, bytes.Equal) {
		t.Fatalf("got %x, want %x", dst.buffers, want)
	}
}
