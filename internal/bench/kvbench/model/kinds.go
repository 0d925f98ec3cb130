package model

import (
	"fmt"
	"slices"
)

// A kind says what a layer keeps. With no bit set, it keeps nothing.
type kind uint8

const (
	full kind = 1 << iota
	sliding
	chunked
	indexed // beside full
	recurs

	attends = full | sliding | chunked
)

var kindsByName = map[string]kind{
	"full_attention": full, "attention": full, "sliding_attention": sliding, "chunked_attention": chunked,
	"indexed_attention": full | indexed, "deepseek_sparse_attention": full | indexed, "minimax_m3_sparse": full | indexed,
	"linear_attention": recurs, "mamba": recurs, "conv": recurs, "hybrid": full | recurs,
	"mlp": 0, "moe": 0,
}

// A pattern is one family's way to say which layer is of which kind.
type pattern struct {
	key   string
	kinds func(s *section, key string, count int) []kind
}

// patterns are tried in order. A config that has several says the same in each.
var patterns = []pattern{
	{"layer_types", listed(kindsByName)},
	{"layers_block_type", listed(kindsByName)},
	{"hybrid_override_pattern", listed(map[string]kind{"*": full, "M": recurs, "-": 0, "E": 0})},
	{"hybrid_layer_pattern", listed(map[string]kind{"0": full, "1": sliding})},
	{"attn_type_list", listed(map[string]kind{"0": recurs, "1": full})},
	{"no_rope_layers", listed(map[string]kind{"0": full, "1": chunked})},
	{"block_configs", pruned},
	{"linear_attn_config", func(s *section, key string, count int) []kind {
		return numbered(1)(s.object(key), "full_attn_layers", count)
	}},
	{"full_attn_idxs", numbered(0)},
	{"attn_layer_indices", numbered(0)},
	{"attn_layer_period", periodic},
	{"full_attention_interval", fullAfter(recurs)},
	{"nope_layer_interval", fullAfter(chunked)},
	{"sliding_window_pattern", fullAfter(sliding)},
	{"global_attn_every_n_layers", fullAfter(sliding)},
	{"global_attention_every_n_layers", fullAfter(sliding)},
	{"use_sliding_window", slidingFrom},
}

// slideEverywhere are the families in which sliding_window, with no pattern, is for every layer.
var slideEverywhere = []string{"", "mistral", "ministral", "ministral3", "mixtral", "phi3", "phi3_v", "phimoe", "phi4mm", "phi4_multimodal", "starcoder2"}

func (s *section) kinds(count int) []kind {
	var kinds []kind
	for _, p := range patterns {
		// Without chunks, these two say only where positions are encoded.
		idle := (p.key == "no_rope_layers" || p.key == "nope_layer_interval") && !s.has("attention_chunk_size")
		s.account(p.key)
		if kinds == nil && !idle && s.has(p.key) {
			kinds = p.kinds(s, p.key, count)
		}
	}
	if kinds == nil {
		kinds = slices.Repeat([]kind{s.onlyKind()}, count)
	}
	// The kinds say whether these are used.
	s.account("sliding_window", "sliding_window_size", "_sliding_window_pattern", "prefix_dense_sliding_window_pattern",
		"max_window_layers", "attention_chunk_size", "attn_layer_offset")
	return kinds
}

// onlyKind is for a config that has no pattern.
func (s *section) onlyKind() kind {
	switch {
	case s.family == "falcon_h1":
		return full | recurs
	case slices.Contains([]string{"mamba", "mamba2", "falcon_mamba"}, s.family):
		return recurs
	case s.has("attention_chunk_size"):
		s.fail("it has attention_chunk_size, but no layer_types to say for which layers; add that to a copy of the file")
	case !s.has(windowKeys...) || s.get("use_sliding_window") == false:
	case slices.Contains(slideEverywhere, s.family):
		return sliding
	default:
		s.fail("it has sliding_window, but no layer_types to say for which layers; add that to a copy of the file")
	}
	return full
}

// listed is for a key that has an item for each layer.
func listed(meanings map[string]kind) func(*section, string, int) []kind {
	return func(s *section, key string, count int) []kind {
		kinds := make([]kind, count)
		for i, item := range s.perLayer(key, count) {
			var known bool
			kinds[i], known = meanings[fmt.Sprint(item)]
			if !known {
				s.fail("%s has %.40q, and Ferry cannot account for such a layer", key, fmt.Sprint(item))
			}
		}
		return kinds
	}
}

// numbered is for a key that lists the layers which attend, counting from first. The others have a state.
func numbered(first int64) func(*section, string, int) []kind {
	return func(s *section, key string, count int) []kind {
		kinds := slices.Repeat([]kind{recurs}, count)
		numbers, ok := s.get(key).([]any)
		if !ok {
			s.malformed(key, s.get(key), "a list of layers")
		}
		for _, number := range numbers {
			kinds[s.whole("an item of "+key, number, first, first+int64(count)-1)-first] = full
		}
		return kinds
	}
}

// fullAfter is for a key that says that every nth layer has full attention, or spells one period out, as in "LLLG".
func fullAfter(others kind) func(*section, string, int) []kind {
	return func(s *section, key string, count int) []kind {
		if letters, ok := s.get(key).(string); ok {
			period := listed(map[string]kind{"L": others, "G": full})(s, key, len([]rune(letters)))
			return fullWhere(count, others, func(i int64) bool { return period[int(i)%len(period)] == full })
		}
		period := s.required(key)
		return fullWhere(count, others, func(i int64) bool { return (i+1)%period == 0 })
	}
}

func periodic(s *section, key string, count int) []kind {
	period := s.required(key)
	offset := s.within(0, period-1, "attn_layer_offset")
	return fullWhere(count, recurs, func(i int64) bool { return i%period == offset })
}

func slidingFrom(s *section, _ string, count int) []kind {
	if !s.has(windowKeys...) {
		return slices.Repeat([]kind{full}, count)
	}
	first := s.within(0, maxDimension, "max_window_layers")
	return fullWhere(count, sliding, func(i int64) bool { return i < first })
}

func pruned(s *section, _ string, count int) []kind {
	attentions := s.blockAttentions(count)
	return fullWhere(count, 0, func(i int64) bool { return !isAbsent(attentions[i]) })
}

func fullWhere(count int, others kind, isFull func(layer int64) bool) []kind {
	kinds := slices.Repeat([]kind{others}, count)
	for i := range kinds {
		if isFull(int64(i)) {
			kinds[i] = full
		}
	}
	return kinds
}
