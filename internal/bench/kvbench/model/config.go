package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-xfer/ferry/internal/bench/textfile"
)

const maxConfigBytes = 16 << 20

// Python writes these, as in the limits of a state-space layer, though JSON has no such numbers. They become -1,
// which no dimension may be.
var notFinite = regexp.MustCompile(`([:,\[]\s*)(-?Infinity|NaN)\b`)

// familyDefaults are what a config may leave out because its class in Transformers supplies it.
var familyDefaults = map[string]map[string]any{
	"gemma":  {"head_dim": 256.0},
	"gemma2": {"head_dim": 256.0, "num_key_value_heads": 4.0, "sliding_window": 4096.0, "sliding_window_pattern": 2.0},
	"gemma3": {"head_dim": 256.0, "num_key_value_heads": 4.0, "sliding_window": 4096.0, "sliding_window_pattern": 6.0},
	"gemma4": {"head_dim": 256.0, "global_head_dim": 512.0},

	"cohere2": {"sliding_window_pattern": 4.0},
	"gpt_oss": {"sliding_window_pattern": 2.0},
	"llama4":  {"head_dim": 128.0, "attention_chunk_size": 8192.0, "nope_layer_interval": 4.0},

	"qwen3":       {"head_dim": 128.0},
	"qwen3_next":  {"full_attention_interval": 4.0},
	"qwen3_5":     {"full_attention_interval": 4.0},
	"qwen3_5_moe": {"full_attention_interval": 4.0},

	"nemotron_h": {"mamba_ssm_cache_dtype": "float32"}, // vLLM's
}

func read(name string, r io.Reader) (Model, error) {
	values, err := decode(r)
	if err != nil {
		return Model{}, err
	}
	shared := &reading{known: make(map[string]bool)}
	language, nested := languagePart(values)
	family, _ := language["model_type"].(string)
	shared.family = strings.TrimSuffix(family, "_text")
	top := &section{values: values, reading: shared}
	s := (&section{values: familyDefaults[shared.family], reading: shared}).with(language)
	// Transformers leaves its defaults out of a nested section, and only Llama's is as many as the attention heads.
	if nested && family != "" && family != "llama" && !s.has("kv_lora_rank") {
		s.required(kvHeadKeys...)
	}

	activations := top.with(language).elementType()
	m := Model{Name: name, Layers: s.layers(formats[activations].bits / 8), Type: cmp.Or(quantisedType(values), activations)}
	m.config, m.activations = s, activations
	s.refuseUnknown()
	if !slices.ContainsFunc(m.Layers, func(l Layer) bool { return l != Layer{} }) {
		s.fail("none of its %d layers keeps anything of a prompt", len(m.Layers))
	}
	return m, shared.err
}

func decode(r io.Reader) (values map[string]any, err error) {
	text, err := io.ReadAll(io.LimitReader(textfile.Decode(r), maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("it is longer than %d MiB, and so is no config.json", maxConfigBytes>>20)
	}
	text = notFinite.ReplaceAll(text, []byte("${1}-1"))
	if err := json.Unmarshal(text, &values); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d is not JSON: %w", 1+strings.Count(string(text[:syntax.Offset]), "\n"), err)
		}
		return nil, errors.New("it is not a JSON object")
	}
	return values, nil
}

// languagePart finds the language model within one that also sees or hears.
func languagePart(values map[string]any) (part map[string]any, nested bool) {
	for _, key := range []string{"text_config", "llm_config", "language_config", "thinker_config"} {
		if inner, ok := values[key].(map[string]any); ok {
			part, _ = languagePart(inner)
			return part, true
		}
	}
	return values, false
}

// elementType returns the type that the model computes in.
func (s *section) elementType() string {
	if name, _ := s.get("dtype", "torch_dtype").(string); formats[name].bits >= 16 {
		return name
	}
	return "bfloat16"
}

// quantisedType returns the type for which the checkpoint's cache was calibrated, if it was.
func quantisedType(values map[string]any) string {
	quantisation, _ := values["quantization_config"].(map[string]any)
	scheme, _ := quantisation["kv_cache_scheme"].(map[string]any)
	bits, _ := scheme["num_bits"].(float64)
	return map[float64]string{8: "fp8", 4: "nvfp4"}[bits]
}

// layers takes the bytes in an element of the model's own type.
func (s *section) layers(element int64) []Layer {
	if s.has("is_encoder_decoder") {
		s.fail("it has is_encoder_decoder, and Ferry accounts only for the cache of a model that is all decoder")
	} else if s.has("type_vocab_size") && !s.has("is_decoder") {
		s.fail("it has type_vocab_size and no is_decoder, so it is an encoder such as BERT, which has no cache")
	}
	count := s.layerCount()
	if s.has("compress_ratios", "compress_rates") {
		return s.compressedLayers(count)
	}
	kinds, overrides := s.kinds(count), s.overrides(count)
	var borrowers int64 // the last layers, which attend to earlier layers' keys and values
	if s.has("num_kv_shared_layers") {
		borrowers = s.within(1, int64(count), "num_kv_shared_layers")
	}
	layers := make([]Layer, count)
	for i, kind := range kinds {
		own := s.with(overrides[i])
		if kind&attends != 0 {
			if attention := own.attention(kind, i, count, element); int64(count-i) > borrowers {
				layers[i].Attention = attention
			}
		}
		if kind&recurs != 0 {
			layers[i].State = own.state(element)
		}
		own.refuseUnknown()
		if s.err != nil {
			break
		}
	}
	return layers
}

func (s *section) layerCount() int {
	keys := []string{"num_hidden_layers", "num_layers", "n_layers", "n_layer"}
	if strings.HasPrefix(s.family, "longcat") || s.has("zero_expert_num") {
		return 2 * int(s.within(1, maxLayers, "num_layers")) // each has two attention blocks
	}
	if listed := len(itemsOf(s.get("layers_block_type"))); !s.has(keys...) && listed > 0 && listed <= maxLayers {
		return listed
	}
	return int(s.within(1, maxLayers, keys...))
}

// overrides returns, for each layer, the keys that have other values there.
func (s *section) overrides(count int) []map[string]any {
	overrides := make([]map[string]any, count)
	for number, values := range s.object("per_layer_config").values {
		i, err := strconv.Atoi(number)
		if err != nil || i < 0 || i >= count {
			s.fail("per_layer_config has %.20q, which is not one of the %d layers", number, count)
			break
		}
		overrides[i] = s.asObject("per_layer_config."+number, values).values
	}
	if s.has("num_key_value_heads_per_layer") {
		for i, heads := range s.perLayer("num_key_value_heads_per_layer", count) {
			overrides[i] = map[string]any{"num_key_value_heads": heads}
		}
	}
	if s.has("block_configs") {
		for i, attention := range s.blockAttentions(count) {
			if group := attention.optional("n_heads_in_group"); group > 0 {
				overrides[i] = map[string]any{"num_key_value_heads": float64(s.quotient(s.required(headKeys...), group, "n_heads_in_group"))}
			} else if !isAbsent(attention) {
				attention.required("n_heads_in_group")
			}
			attention.refuseUnknown()
		}
	}
	return overrides
}

// blockAttentions returns each layer's part of a model that an architecture search has pruned.
func (s *section) blockAttentions(count int) []*section {
	attentions := make([]*section, count)
	for i, block := range s.perLayer("block_configs", count) {
		attentions[i] = s.asObject("an item of block_configs", block).object("attention")
	}
	return attentions
}

func isAbsent(attention *section) bool {
	return attention.get("no_op") == true || attention.get("replace_with_linear") == true
}

func (r *reading) quotient(whole, part int64, key string) int64 {
	if whole%part != 0 {
		r.fail("%s is %d, which does not divide %d", key, part, whole)
	}
	return max(whole/part, 1)
}
