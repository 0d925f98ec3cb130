package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
)

const (
	// maxDimension is beyond any model's, and keeps the products of dimensions within 63 bits.
	maxDimension = 1 << 16
	maxLayers    = 1 << 12
	maxWindow    = 1 << 30
)

// A section is one object of a config.json. Keys that it lacks are looked up in the section under it, if any.
type section struct {
	values map[string]any
	under  *section
	*reading
}

// A reading is what the sections of one config share.
type reading struct {
	family string          // its model_type
	known  map[string]bool // the keys that have been taken into account
	err    error           // the first
}

func (r *reading) fail(format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf(format, args...))
}

func (r *reading) malformed(key string, value any, want string) {
	text, _ := json.Marshal(value) // it came from JSON
	r.fail("%s is %.40s, and must be %s", key, text, want)
}

// account records keys that decide nothing, given the others that have been read.
func (r *reading) account(keys ...string) {
	for _, key := range keys {
		r.known[key] = true
	}
}

// with returns a section in which some values take the place of this one's.
func (s *section) with(values map[string]any) *section { return &section{values, s, s.reading} }

// find returns the first of several spellings that has a value other than null.
func (s *section) find(keys ...string) (key string, value any) {
	for ; s != nil; s = s.under {
		for _, key := range keys {
			if value := s.values[key]; value != nil {
				return key, value
			}
		}
	}
	return "", nil
}

// take is find, and counts the keys as known.
func (s *section) take(keys ...string) (key string, value any) {
	s.account(keys...)
	return s.find(keys...)
}

func (s *section) get(keys ...string) any {
	_, value := s.take(keys...)
	return value
}

// has reports whether one of the keys turns something on. It does not count them as known.
func (s *section) has(keys ...string) bool {
	_, value := s.find(keys...)
	return isSet(value)
}

func isSet(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) > 0
	case map[string]any:
		return len(value) > 0
	}
	return value != nil && value != false && value != 0.0 && value != ""
}

func (r *reading) whole(key string, value any, least, most int64) int64 {
	number, ok := value.(float64)
	if !ok || number < float64(least) || number > float64(most) || number != math.Trunc(number) {
		r.malformed(key, value, fmt.Sprintf("a whole number from %d to %d", least, most))
		return least
	}
	return int64(number)
}

// optional returns a dimension, or zero if the config has none.
func (s *section) optional(keys ...string) int64 {
	if key, value := s.take(keys...); value != nil {
		return s.whole(key, value, 1, maxDimension)
	}
	return 0
}

// required returns 1 if it fails, so that the caller may divide by it.
func (s *section) required(keys ...string) int64 { return s.within(1, maxDimension, keys...) }

func (s *section) within(least, most int64, keys ...string) int64 {
	key, value := s.take(keys...)
	if value == nil {
		s.fail("it has no %s; if the model relies on a default, add it to a copy of the file", keys[0])
	}
	return s.whole(key, value, least, most)
}

// object returns the value of a key as a section of its own, which is empty if there is none.
func (s *section) object(key string) *section { return s.asObject(key, s.get(key)) }

func (r *reading) asObject(key string, value any) *section {
	values, ok := value.(map[string]any)
	if !ok && value != nil {
		r.malformed(key, value, "an object")
	}
	return &section{values: values, reading: r}
}

// perLayer returns a list that has an item for each layer, or as many nils if it fails. A string is a list of letters.
func (s *section) perLayer(key string, layers int) []any {
	value := s.get(key)
	items := itemsOf(value)
	// Some go on to the layers that predict further tokens, which run only in speculative decoding.
	if extra, _ := s.get("num_nextn_predict_layers").(float64); len(items) < layers || len(items) > layers && float64(len(items)-layers) != extra {
		s.malformed(key, value, fmt.Sprintf("a list for the %d layers", layers))
		return make([]any, layers)
	}
	return items[:layers]
}

func itemsOf(value any) []any {
	items, _ := value.([]any)
	if letters, ok := value.(string); ok {
		for _, letter := range letters {
			items = append(items, string(letter))
		}
	}
	return items
}

// Every year brings new kinds of layer, and with them new keys. These patterns go by the words in a key's name.
var (
	shapesCache = regexp.MustCompile(`window|sliding|swa_|chunk.*attn|attention_chunk|local_att|local_layer|kv|key_value|head_dim|head_size|` +
		`mamba|ssm|linear_|conv_kernel|d_conv|conv_L|conv1d|cca_|state_size|recurr|lru_|rwkv|lstm|index(er)?_|sparse_att|compress|cross_att|loop|cycles|ut_steps|` +
		`hybrid|layer_?types?$|block_types?$|_layer_(ids|indices|list|pattern|period|offset)|att(n|ention)_(layers|types|other)|` +
		`(global|full)_att|heads_per_layer$|layer_group|mb_per_layer|mem_len|^use_cla$|^skip$`)
	shapesNoCache = regexp.MustCompile(`moe|expert|mlp|ffn|rope|rotary|norm|bias|drop|token|mtp|vision|visual|audio|image|^mm_|scal(e|ing)|multiplier|` +
		`activation|_factor$|_init|_act$|qkv|kernels$|chunk_size$|dt_|a_log|eigval|sink|llm_compressor|^num_attention_heads_per_layer$`)
)

// refuseUnknown fails if a key seems to shape the cache, and nothing has read it.
func (s *section) refuseUnknown() {
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		if !s.known[key] && isSet(s.values[key]) && shapesCache.MatchString(key) && !shapesNoCache.MatchString(key) {
			s.fail("it has %.60s, and Ferry cannot account for what that does to the cache; if it does nothing, remove it from a copy of the file", key)
		}
	}
}
