package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Model is what decides the shape of a KV cache, and of the weights.
type Model struct {
	Name   string
	Layers []Layer
	Type   string // of the keys and values: one of [TypeNames]

	config      *section // of the language model
	activations string   // the type that it computes in
}

// A Layer may have attention, a state, both or neither.
type Layer struct {
	Attention Attention
	State     State
}

// Attention is what a layer keeps for each token. It is zero if there is nothing.
type Attention struct {
	Heads, KeyDim, ValueDim int64 // Heads counts those of keys and values
	// Rank is set for multi-head latent attention. A token then has one vector, of KeyDim elements, which every rank
	// holds. Rank of them are the latent, and the rest are the rotary part.
	Rank int64
	// IndexBytes is the key of a sparse attention's indexer, which every rank holds too.
	IndexBytes int64
	Reach      Reach
	// Compression is set for DeepSeek-V4's attention. If it is over 1, the layer
	// keeps a vector for each block of so many tokens of the whole prompt, beside
	// those of its window. The indexer's keys are then for those blocks.
	Compression int64
}

// A State is what a recurrent layer keeps, however long the prompt is. It is zero if there is none.
type State struct {
	Kind string
	// Tensors has the convolution's last inputs, one for each projection, and then the recurrent state. Any may be zero.
	Tensors [4]Tensor
}

// A Tensor is one array of a layer's cache. Ranks share out its heads.
type Tensor struct {
	Heads     int64
	HeadBytes int64 // for each Stride tokens, or in all if it is a state
	Stride    int64
	Reach     Reach
}

// A Reach is the part of a prompt that decode needs. The zero value is all of it.
type Reach struct {
	// Window, if it is set, is how many of the last tokens. If Chunked, it is the size of a chunk, and only the last is needed.
	Window  int64
	Chunked bool
	// State says that no token is needed, only what they all came to.
	State bool
}

// First returns the first token of a prompt that is needed.
func (r Reach) First(tokens int64) int64 {
	switch {
	case r.Window == 0 || tokens <= r.Window:
		return 0
	case r.Chunked:
		return (tokens - 1) / r.Window * r.Window
	}
	return tokens - r.Window
}

var builtIn = map[string]string{
	"llama-3.1-8b": `{"num_hidden_layers": 32, "num_key_value_heads": 8, "head_dim": 128,
		"num_attention_heads": 32, "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256}`,
	"llama-3.1-70b": `{"num_hidden_layers": 80, "num_key_value_heads": 8, "head_dim": 128,
		"num_attention_heads": 64, "hidden_size": 8192, "intermediate_size": 28672, "vocab_size": 128256}`,
	"qwen3-8b": `{"model_type": "qwen3", "num_hidden_layers": 36, "num_key_value_heads": 8, "head_dim": 128,
		"num_attention_heads": 32, "hidden_size": 4096, "intermediate_size": 12288, "vocab_size": 151936}`,
	"deepseek-v3": `{"num_hidden_layers": 61, "kv_lora_rank": 512, "qk_rope_head_dim": 64,
		"q_lora_rank": 1536, "qk_nope_head_dim": 128, "v_head_dim": 128,
		"num_attention_heads": 128, "hidden_size": 7168, "intermediate_size": 18432, "vocab_size": 129280,
		"first_k_dense_replace": 3, "n_routed_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048}`,
}

// Names returns those of the built-in models.
func Names() []string { return slices.Sorted(maps.Keys(builtIn)) }

// Find takes the name of a built-in model, a Hugging Face config.json, or the directory that holds one.
func Find(name string) (Model, error) {
	if config, ok := builtIn[strings.ToLower(name)]; ok {
		return read(strings.ToLower(name), strings.NewReader(config))
	}
	path := name
	if info, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return Model{}, fmt.Errorf("--model is %q, and must be a config.json that exists, or one of %s", name, strings.Join(Names(), ", "))
	} else if err == nil && info.IsDir() {
		path = filepath.Join(name, "config.json")
	}
	file, err := os.Open(path)
	if err != nil {
		return Model{}, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	model, err := read(name, file)
	if err != nil {
		return Model{}, fmt.Errorf("%s: %w", path, err)
	}
	return model, nil
}

func (m Model) isLatent() bool {
	return slices.ContainsFunc(m.Layers, func(l Layer) bool { return l.Attention.Rank > 0 })
}

// PageTokens returns the size of page that engines use for such a model.
func (m Model) PageTokens() int64 {
	switch {
	case slices.ContainsFunc(m.Layers, func(l Layer) bool { return l.Attention.Compression > 1 }):
		return 256
	case m.isLatent():
		return 64
	}
	return 16
}

// Tensors returns those of every layer, in order.
func (m Model) Tensors() []Tensor {
	var tensors []Tensor
	for _, layer := range m.Layers {
		tensors = append(append(tensors, layer.Attention.tensors(m.Type)...), layer.State.Tensors[:]...)
	}
	return slices.DeleteFunc(tensors, func(t Tensor) bool { return t.HeadBytes == 0 })
}

// tensors returns some that may be empty.
func (a Attention) tensors(cacheType string) []Tensor {
	f := formats[cacheType]
	if a.Compression > 0 && cacheType == "fp8_ds_mla" {
		f.scaleBytes, f.scaleEvery = 8, 0 // DeepSeek-V4 packs its scales into one word
	}
	keys := Tensor{a.Heads, f.bytes(a.KeyDim, a.Rank), 1, a.Reach}
	if a.Compression > 1 {
		return []Tensor{keys, {1, keys.HeadBytes, a.Compression, Reach{}}, {1, a.IndexBytes, a.Compression, Reach{}}}
	}
	return []Tensor{keys, {a.Heads, f.bytes(a.ValueDim, 0), 1, a.Reach}, {1, a.IndexBytes, 1, a.Reach}}
}
