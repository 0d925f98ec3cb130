package weightbench

import (
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/ferry-xfer/ferry/internal/bench"
	"github.com/ferry-xfer/ferry/internal/bench/kvbench/model"
	"github.com/ferry-xfer/ferry/weights"
)

// tensors are the whole model's.
type tensors struct {
	Type        string
	ElementSize int64
	Weights     []model.Weight
}

// bytes is a float so that no config can overflow it. It is exact for any model that fits in memory.
func (t tensors) bytes() (total float64) {
	for _, w := range t.Weights {
		total += float64(w.Elements()) * float64(t.ElementSize)
	}
	return total
}

// scale returns at most so many bytes of a model, and how many layers they have. It keeps the last layers, in proportion,
// and cuts the vocabulary likewise. Then it takes rows from their matrices, and columns only if that is not enough, since
// the length of a row decides how scattered a shard is.
func scale(w model.Weights, most int64) (_ tensors, layers int, err error) {
	with := func(weights ...[]model.Weight) tensors {
		return tensors{w.Type, w.ElementSize, slices.Concat(weights...)}
	}
	whole := with(slices.Concat(w.Layers...), w.Outer)
	share := float64(most) / whole.bytes()
	if share >= 1 {
		return whole, len(w.Layers), nil
	}
	layers = int(math.Ceil(share * float64(len(w.Layers))))
	inner := slices.Concat(w.Layers[len(w.Layers)-layers:]...)
	for columns := 1.0; columns > 1e-9; columns /= 2 {
		const steps = 1 << 20
		cutTo := func(step int) tensors {
			return with(cut(inner, float64(step)/steps, columns), cut(w.Outer, share, columns))
		}
		if tooLarge := sort.Search(steps+1, func(step int) bool { return cutTo(step).bytes() > float64(most) }); tooLarge > 0 {
			return cutTo(tooLarge - 1), layers, nil
		}
	}
	return tensors{}, 0, fmt.Errorf("--max_bytes is %d, which is less than one element for each tensor of a layer", most)
}

// cut keeps a share of the rows and of the columns. A vector is one row.
func cut(weights []model.Weight, rows, columns float64) []model.Weight {
	weights = slices.Clone(weights)
	for i := range weights {
		shape := slices.Clone(weights[i].Shape)
		for d, share := range []float64{rows, columns}[2-len(shape):] {
			shape[d] = max(1, int64(float64(shape[d])*share))
		}
		weights[i].Shape = shape
	}
	return weights
}

// shards lays a rank's part out in one buffer, and returns its size.
func (t tensors) shards(p part) (shards []weights.Shard, size int64) {
	const alignment = 256 // as a GPU's allocator gives
	for _, w := range t.Weights {
		s := weights.Shard{
			Name: w.Name, DType: weights.DType(t.Type), Shape: w.Shape, Start: make([]int64, len(w.Shape)), Extent: slices.Clone(w.Shape), Offset: size,
		}
		if d := p.dimension(w); d != model.Replicated {
			s.Start[d], s.Extent[d] = weights.Split(w.Shape[d], p.rank, p.ranks)
		}
		shards = append(shards, s)
		size += (model.Weight{Shape: s.Extent}.Elements()*t.ElementSize + alignment - 1) / alignment * alignment
	}
	return shards, max(size, alignment)
}

func (p part) dimension(w model.Weight) int {
	switch p.sharding {
	case "rows":
		return 0
	case "columns":
		return len(w.Shape) - 1
	}
	return w.Split
}

// eachRow gives visit each row of a rank's buffer, with the pattern of its tensor at that step and its offset in the whole
// tensor. No two tensors or steps have the same pattern, so every chunk changes, and a stale or misplaced byte is noticed.
func (t tensors) eachRow(shards []weights.Shard, buffer []byte, step int64, visit func(name string, pattern bench.Pattern, row []byte, offset int) error) error {
	for i, s := range shards {
		pattern, last := bench.Pattern(step*int64(len(shards))+int64(i)), len(s.Shape)-1
		first, rows := int64(0), int64(1)
		if last > 0 {
			first, rows = s.Start[0], s.Extent[0]
		}
		size := s.Extent[last] * t.ElementSize
		for row := range rows {
			offset := ((first+row)*s.Shape[last] + s.Start[last]) * t.ElementSize
			if err := visit(s.Name, pattern, buffer[s.Offset+row*size:][:size], int(offset)); err != nil {
				return err
			}
		}
	}
	return nil
}

func fillRow(_ string, pattern bench.Pattern, row []byte, offset int) error {
	pattern.Fill(row, offset)
	return nil
}

func checkRow(name string, pattern bench.Pattern, row []byte, offset int) error {
	if !pattern.Matches(row, offset) {
		return fmt.Errorf("verification failed: bytes %d to %d of %s are not the publisher's", offset, offset+len(row), name)
	}
	return nil
}
