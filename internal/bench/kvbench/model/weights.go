package model

import (
	"cmp"
	"fmt"
	"slices"
)

const (
	maxVocabulary = 1 << 22
	maxExperts    = 1 << 12
	maxWeights    = 1 << 20
)

// The dimension by which tensor parallelism splits a weight, as in Megatron and vLLM.
const (
	Replicated = -1
	ByRows     = 0
	ByColumns  = 1
)

// A Weight is a vector or a matrix, with Hugging Face's name.
type Weight struct {
	Name  string
	Shape []int64
	Split int
}

// Elements returns the product of its shape.
func (w Weight) Elements() int64 {
	elements := int64(1)
	for _, size := range w.Shape {
		elements *= size
	}
	return elements
}

// Weights are those of a model that is built as Llama, Qwen3, Mixtral or DeepSeek-V3 is. Biases are left out.
type Weights struct {
	Type        string // PyTorch's name
	ElementSize int64
	Outer       []Weight // the embedding, the last norm and the head
	Layers      [][]Weight
}

// Weights fails if the config lacks a dimension, or has a layer that is more than attention and an MLP.
func (m Model) Weights() (Weights, error) {
	s := &section{under: m.config, reading: &reading{family: m.config.family, known: make(map[string]bool)}}
	width, vocabulary := s.required(widthKeys...), s.within(1, maxVocabulary, "vocab_size")
	w := Weights{Type: m.activations, ElementSize: formats[m.activations].bits / 8}
	w.Outer = []Weight{matrix("model.embed_tokens", vocabulary, width, ByRows), norm("model.norm", width)}
	if s.get("tie_word_embeddings") != true {
		w.Outer = append(w.Outer, matrix("lm_head", vocabulary, width, ByRows))
	}
	count := 0
	for i, layer := range m.Layers {
		if a := layer.Attention; a.Heads == 0 || a.Compression > 0 || layer.State != (State{}) {
			s.fail("layer %d is not plain attention, and Ferry does not know its weights", i)
		}
		own := slices.Concat(
			[]Weight{norm("input_layernorm", width), norm("post_attention_layernorm", width)},
			s.attentionWeights(layer.Attention, width), s.mlpWeights(i, width))
		for j := range own {
			own[j].Name = fmt.Sprintf("model.layers.%d.%s", i, own[j].Name)
		}
		count += len(own)
		if count > maxWeights {
			s.fail("it has more than %d tensors", maxWeights)
		}
		if s.err != nil {
			return Weights{}, fmt.Errorf("%s: %w", m.Name, s.err)
		}
		w.Layers = append(w.Layers, own)
	}
	return w, nil
}

func matrix(name string, rows, columns int64, split int) Weight {
	return Weight{name + ".weight", []int64{rows, columns}, split}
}

func norm(name string, size int64) Weight { return Weight{name + ".weight", []int64{size}, Replicated} }

func (s *section) attentionWeights(a Attention, width int64) []Weight {
	heads := s.required(headKeys...)
	if a.Rank > 0 {
		return s.latentWeights(a, heads, width)
	}
	weights := []Weight{
		matrix("self_attn.q_proj", heads*a.KeyDim, width, ByRows),
		matrix("self_attn.k_proj", a.Heads*a.KeyDim, width, ByRows),
		matrix("self_attn.v_proj", a.Heads*a.ValueDim, width, ByRows),
		matrix("self_attn.o_proj", width, heads*a.ValueDim, ByColumns),
	}
	if s.family == "qwen3" || s.family == "qwen3_moe" {
		weights = append(weights, norm("self_attn.q_norm", a.KeyDim), norm("self_attn.k_norm", a.KeyDim))
	}
	return weights
}

func (s *section) latentWeights(a Attention, heads, width int64) []Weight {
	plain, rotary, value := s.required("qk_nope_head_dim"), a.KeyDim-a.Rank, s.required("v_head_dim")
	weights := []Weight{
		matrix("self_attn.kv_a_proj_with_mqa", a.KeyDim, width, Replicated),
		norm("self_attn.kv_a_layernorm", a.Rank),
		matrix("self_attn.kv_b_proj", heads*(plain+value), a.Rank, ByRows),
		matrix("self_attn.o_proj", width, heads*value, ByColumns),
	}
	rank := s.optional("q_lora_rank")
	if rank == 0 {
		return append(weights, matrix("self_attn.q_proj", heads*(plain+rotary), width, ByRows))
	}
	return append(weights,
		matrix("self_attn.q_a_proj", rank, width, Replicated),
		norm("self_attn.q_a_layernorm", rank),
		matrix("self_attn.q_b_proj", heads*(plain+rotary), rank, ByRows))
}

func (s *section) mlpWeights(layer int, width int64) []Weight {
	gated := func(name string, inner int64) []Weight {
		return []Weight{
			matrix(name+".gate_proj", inner, width, ByRows),
			matrix(name+".up_proj", inner, width, ByRows),
			matrix(name+".down_proj", width, inner, ByColumns),
		}
	}
	orZero := func(most int64, keys ...string) int64 {
		if !s.has(keys...) {
			return 0
		}
		return s.within(1, most, keys...)
	}
	experts := orZero(maxExperts, "n_routed_experts", "num_local_experts", "num_experts")
	if experts == 0 || int64(layer) < orZero(maxLayers, "first_k_dense_replace") {
		return gated("mlp", s.within(1, maxVocabulary, "intermediate_size"))
	}
	inner := cmp.Or(s.optional("moe_intermediate_size"), orZero(maxDimension, "intermediate_size"))
	if inner == 0 {
		s.required("moe_intermediate_size")
	}
	weights := []Weight{matrix("mlp.gate", experts, width, Replicated)}
	for expert := range experts {
		weights = append(weights, gated(fmt.Sprint("mlp.experts.", expert), inner)...)
	}
	if shared := orZero(maxExperts, "n_shared_experts"); shared > 0 {
		weights = append(weights, gated("mlp.shared_experts", shared*inner)...)
	}
	return weights
}
