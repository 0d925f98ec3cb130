package model

import "cmp"

// Families spell the same dimension in different ways. The usual one is first.
var (
	headKeys   = []string{"num_attention_heads", "n_heads", "n_head", "attention_heads"}
	kvHeadKeys = []string{
		"num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "kv_n_heads", "multi_query_group_num", "num_attention_groups", "num_query_groups",
	}
	headDimKeys = []string{"head_dim", "attention_head_dim", "kv_channels"}
	widthKeys   = []string{"hidden_size", "n_embd", "d_model"}
	windowKeys  = []string{"sliding_window", "sliding_window_size"}
)

// attention describes one of a number of layers. element is the bytes in the model's own type.
func (s *section) attention(k kind, layer, count int, element int64) Attention {
	var a Attention
	switch {
	case k&sliding != 0:
		a.Reach.Window = s.within(1, maxWindow, windowKeys...)
	case k&chunked != 0:
		a.Reach = Reach{Window: s.within(1, maxWindow, "attention_chunk_size"), Chunked: true}
	}
	s = s.forKind(k)
	a.IndexBytes = s.indexBytes(k, layer, count, element)
	if s.has("kv_lora_rank") {
		s.account("num_key_value_heads", "head_dim", "v_head_dim", "qk_head_dim", "q_head_dim", "qk_nope_head_dim") // all come from the latent
		a.Heads, a.Rank = 1, s.required("kv_lora_rank")
		a.KeyDim = a.Rank + s.within(0, maxDimension, "qk_rope_head_dim")
		return a
	}
	a.Heads = s.optional(kvHeadKeys...)
	if s.get("multi_query") == true && s.get("new_decoder_architecture") != true {
		a.Heads = 1
	} else if a.Heads == 0 {
		a.Heads = s.required(headKeys...)
	}
	a.KeyDim = s.headDim()
	a.ValueDim = a.KeyDim
	if s.has("v_head_dim") {
		a.ValueDim = s.required("v_head_dim")
	}
	return a
}

func (s *section) headDim() int64 {
	if dim := s.optional(headDimKeys...); dim > 0 {
		return dim
	}
	heads, width := s.required(headKeys...), s.required(widthKeys...)
	if width%heads != 0 {
		s.fail("it has no head_dim, and its %d heads do not divide its width of %d", heads, width)
	}
	return width / heads
}

// forKind applies the keys that give sliding or full layers heads of their own. A layer's own keys still come first.
func (s *section) forKind(k kind) *section {
	ofSliding := map[string]any{
		"num_key_value_heads": s.get("swa_num_key_value_heads"), "head_dim": s.get("swa_head_dim"), "v_head_dim": s.get("swa_v_head_dim"),
	}
	if s.family == "mimo_v2_flash" && !s.has("swa_num_key_value_heads") { // as Transformers saves it
		ofSliding["num_key_value_heads"] = float64(2 * s.required(kvHeadKeys...))
	}
	ofFull := map[string]any{"num_key_value_heads": s.get("num_global_key_value_heads"), "head_dim": s.get("global_head_dim")}
	if s.get("attention_k_eq_v") == false { // Gemma 4 has other heads only with that
		delete(ofFull, "num_key_value_heads")
	}
	s.account("swa_num_attention_heads")
	common, other := s.under.with(s.object("attn_config").values), s.object("attention_other_setting")
	if k&sliding != 0 {
		return common.with(other.values).with(ofSliding).with(s.values)
	}
	return common.with(ofFull).with(s.values)
}

// indexBytes returns the size of the key that a sparse attention's indexer keeps for each token, if the layer has one.
func (s *section) indexBytes(k kind, layer, count int, element int64) int64 {
	if sparse := s.object("sparse_attention_config"); sparse.get("use_sparse_attention") == true { // MiniMax's
		if !isSet(sparse.perLayer("sparse_attention_freq", count)[layer]) {
			return 0
		}
		if !isSet(sparse.perLayer("sparse_disable_index_value", count)[layer]) {
			s.fail("sparse_disable_index_value is 0, and Ferry cannot account for an indexer that keeps values")
		}
		return sparse.required("sparse_index_dim") * element
	} else if isSet(sparse.values) && sparse.get("use_sparse_attention") != false {
		s.fail("it has sparse_attention_config, and Ferry cannot account for what that does to the cache")
	}

	s.account("index_n_heads", "index_topk", "index_topk_blocks", "index_block_size", "index_local_blocks") // of the queries, and the search
	latent := s.has("kv_lora_rank")
	if k&indexed == 0 && (k&full == 0 || !latent || !s.has("index_head_dim")) {
		return 0
	}
	switch dim := s.required("index_head_dim"); {
	case !latent:
		return dim * element
	case s.sharesIndexer(layer, count):
		return 0
	default:
		return deepSeekIndex.bytes(dim, 0)
	}
}

// sharesIndexer reports whether a layer attends to the tokens that an earlier one has chosen.
func (s *section) sharesIndexer(layer, count int) bool {
	s.account("index_topk_pattern", "index_topk_freq", "index_skip_topk_offset")
	switch {
	case s.has("indexer_types"):
		return s.perLayer("indexer_types", count)[layer] == "shared"
	case s.has("index_topk_pattern"):
		return s.perLayer("index_topk_pattern", count)[layer] == "S"
	}
	offset := int64(2)
	if key, value := s.find("index_skip_topk_offset"); value != nil {
		offset = s.whole(key, value, 0, maxDimension)
	}
	return max(int64(layer)-offset+1, 0)%cmp.Or(s.optional("index_topk_freq"), 1) != 0
}
