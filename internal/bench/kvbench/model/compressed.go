package model

import "fmt"

// indexedRatio is the compression of the layers that have an indexer. Their
// blocks of tokens overlap.
const indexedRatio = 4

// compressedLayers describes DeepSeek-V4. Every layer has a window, of one
// vector that is both key and value. Most also compress the whole prompt, and
// their compressors' state is the tokens that are not yet part of a block.
func (s *section) compressedLayers(count int) []Layer {
	s.account("num_key_value_heads", "index_n_heads", "index_topk", "index_head_dim")
	dim := s.required("head_dim")
	window := Attention{
		Heads: 1, KeyDim: dim, Rank: dim - s.within(0, dim-1, "qk_rope_head_dim"), Reach: Reach{Window: s.within(1, maxWindow, windowKeys...)},
	}
	layers := make([]Layer, count)
	for i, ratio := range s.ratios(count) {
		layer := &layers[i]
		layer.Attention = window
		layer.Attention.Compression = ratio
		// A compressor keeps a value and a score in float32, for each element of
		// each token of a block.
		pending := func(dim int64) Tensor { return once(1, ratio*dim*2*4) }
		if ratio == indexedRatio {
			indexDim := s.required("index_head_dim")
			layer.Attention.IndexBytes = deepSeekIndex.bytes(indexDim, 0)
			layer.State = State{"two compressors", [4]Tensor{pending(4 * dim), pending(4 * indexDim)}} // of two blocks, twice as wide
		} else if ratio > 1 {
			layer.State = State{"a compressor", [4]Tensor{pending(dim)}}
		}
	}
	return layers
}

// ratios returns each layer's compression, which is 1 if it has none. DeepSeek lists them, and Transformers names them.
func (s *section) ratios(count int) []int64 {
	ratios := make([]int64, count)
	s.account("layer_types", "compress_rates")
	if s.has("compress_ratios") {
		for i, ratio := range s.perLayer("compress_ratios", count) {
			ratios[i] = max(s.whole("an item of compress_ratios", ratio, 0, maxDimension), 1)
		}
		return ratios
	}
	for i, name := range s.perLayer("layer_types", count) {
		ratios[i] = 1
		if name != "sliding_attention" {
			ratios[i] = s.object("compress_rates").required(fmt.Sprintf("%.40v", name))
		}
	}
	return ratios
}
