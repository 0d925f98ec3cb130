package shard

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// trillion returns a model with the shapes of Kimi K2, and a tensor for each matrix of each expert.
func trillion() (tensors []Tensor) {
	add := func(name string, shape ...int64) { tensors = append(tensors, Tensor{name + ".weight", "BF16", shape}) }
	mlp := func(name string, width int64) {
		add(name+".gate_proj", width, 7168)
		add(name+".up_proj", width, 7168)
		add(name+".down_proj", 7168, width)
	}
	add("model.embed_tokens", 163840, 7168)
	add("lm_head", 163840, 7168)
	mlp("model.layers.0.mlp", 18432)
	for i := range 61 {
		layer := fmt.Sprint("model.layers.", i)
		add(layer+".input_layernorm", 7168)
		add(layer+".post_attention_layernorm", 7168)
		add(layer+".self_attn.q_a_proj", 1536, 7168)
		add(layer+".self_attn.q_b_proj", 12288, 1536)
		add(layer+".self_attn.kv_a_proj_with_mqa", 576, 7168)
		add(layer+".self_attn.kv_b_proj", 16384, 512)
		add(layer+".self_attn.o_proj", 7168, 8192)
		if i > 0 {
			add(layer+".mlp.gate", 384, 7168)
			mlp(layer+".mlp.shared_experts", 2048)
			for expert := range 384 {
				mlp(fmt.Sprint(layer, ".mlp.experts.", expert), 2048)
			}
		}
	}
	return tensors
}

// A sharding returns a rank's part of a tensor, if it has one.
type sharding func(t Tensor, rank, ranks int) (Shard, bool)

func byRows(t Tensor, rank, ranks int) (Shard, bool) {
	return split(t.Name, t.DType, t.Shape, 0, rank, ranks), true
}

func tensorParallel(t Tensor, rank, ranks int) (Shard, bool) {
	switch {
	case len(t.Shape) == 1:
		return byRows(t, 0, 1)
	case strings.Contains(t.Name, "down_proj"), strings.Contains(t.Name, "o_proj"):
		return split(t.Name, t.DType, t.Shape, 1, rank, ranks), true
	}
	return byRows(t, rank, ranks)
}

// expertParallel gives 128 ranks three experts each, and splits the rest among every eight.
func expertParallel(t Tensor, rank, _ int) (Shard, bool) {
	_, rest, isExpert := strings.Cut(t.Name, ".experts.")
	if !isExpert {
		return tensorParallel(t, rank%8, 8)
	}
	return Shard{Name: t.Name, DType: t.DType, Shape: t.Shape}, slices.ContainsFunc([]int{0, 1, 2}, func(i int) bool {
		return strings.HasPrefix(rest, fmt.Sprint(rank%128*3+i, "."))
	})
}

func (s sharding) shardsOf(tensors []Tensor, rank, ranks int) (shards []Shard, sizes []int64) {
	for _, t := range tensors {
		if part, ok := s(t, rank, ranks); ok {
			part.Buffer = len(shards)
			shards, sizes = append(shards, part), append(sizes, Must(t.Size()))
		}
	}
	return shards, sizes
}

// BenchmarkPlan times all that one of 128 ranks does to plan from 256: its layout, the index, the plan, and the reads of every 16 MiB.
// From rows to tensor parallel is the worst case, since each of 23,000 matrices is then read from every source.
func BenchmarkPlan(b *testing.B) {
	const chunk = 16 << 20
	tensors := trillion()
	var parameters int64
	for _, t := range tensors {
		parameters += product(t.Shape)
	}
	shardings := map[string]sharding{"rows": byRows, "tensor_parallel": tensorParallel, "expert_parallel": expertParallel}
	manifestsOf := map[string][][]byte{}
	for _, pair := range [][2]string{{"rows", "expert_parallel"}, {"rows", "tensor_parallel"}, {"expert_parallel", "tensor_parallel"}} {
		b.Run(pair[0]+"_to_"+pair[1], func(b *testing.B) {
			for rank := len(manifestsOf[pair[0]]); rank < 256; rank++ {
				manifestsOf[pair[0]] = append(manifestsOf[pair[0]], Must(NewLayout(shardings[pair[0]].shardsOf(tensors, rank, 256))).Manifest())
			}
			manifests := manifestsOf[pair[0]]
			shards, sizes := shardings[pair[1]].shardsOf(tensors, 77, 128)
			var ranges int
			for b.Loop() {
				layout := Must(NewLayout(shards, sizes))
				plan := Must(NewPlan(layout, Must(NewIndex(manifests)), 77))
				ranges = 0
				for off := int64(0); off < layout.Size(); off += chunk {
					for _, read := range plan.Reads(off, min(chunk, layout.Size()-off)) {
						ranges += len(read.Src)
					}
				}
			}
			b.ReportMetric(float64(parameters)/1e12, "Tparameters")
			b.ReportMetric(float64(len(slices.Concat(manifests...)))/256, "B/manifest")
			b.ReportMetric(float64(ranges), "ranges")
		})
	}
}
