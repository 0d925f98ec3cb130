package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry-xfer/ferry/internal/bench"
)

// A format is how a cache stores one head of one token. Those with scales are laid out as vLLM has them.
type format struct {
	bits int64
	// There is a scale of scaleBytes for each block of scaleEvery elements, or
	// for the whole head if that is zero.
	scaleBytes, scaleEvery int64
	// rotaryBytes is set if the format is only for latent attention, whose rotary part it stores apart, with no scale.
	rotaryBytes int64
}

var formats = map[string]format{
	"float32":  {bits: 32},
	"bfloat16": {bits: 16},
	"float16":  {bits: 16},
	"fp8":      {bits: 8},
	"int8":     {bits: 8},
	"nvfp4":    {bits: 4, scaleBytes: 1, scaleEvery: 16},

	"fp8_per_token_head":  {bits: 8, scaleBytes: 4},
	"int8_per_token_head": {bits: 8, scaleBytes: 4},
	"int4_per_token_head": {bits: 4, scaleBytes: 4},

	"fp8_ds_mla":   {bits: 8, scaleBytes: 4, scaleEvery: 128, rotaryBytes: 2},
	"nvfp4_ds_mla": {bits: 4, scaleBytes: 1, scaleEvery: 16, rotaryBytes: 1},
}

// deepSeekIndex is the format of the keys of DeepSeek's indexer, whatever the cache's is.
var deepSeekIndex = format{bits: 8, scaleBytes: 4, scaleEvery: 128}

// spellings are the other names that vLLM, SGLang and PyTorch have for formats of the same size.
var spellings = map[string]string{
	"float": "float32", "fp32": "float32", "bf16": "bfloat16", "half": "float16", "fp16": "float16",
	"fp8_e4m3": "fp8", "fp8_e5m2": "fp8", "fp8_inc": "fp8", "nvfp4_4over6": "nvfp4",
}

// TypeNames returns the types that a cache may hold, each in its usual spelling.
func TypeNames() []string { return slices.Sorted(maps.Keys(formats)) }

// SetType takes the value of --kv_cache_dtype. With "auto", the type stays the config's.
func (m *Model) SetType(typed string) error {
	name := strings.ToLower(typed)
	if name == "auto" {
		return nil
	}
	name = cmp.Or(spellings[name], name)
	if err := bench.OneOf("kv_cache_dtype", name, append([]string{"auto"}, TypeNames()...)...); err != nil {
		return err
	}
	if formats[name].rotaryBytes > 0 && !m.isLatent() {
		return fmt.Errorf("--kv_cache_dtype is %s, which is for latent attention, and the model has none", name)
	}
	m.Type = name
	return nil
}

// bytes returns the size of a head of some elements. rank is as in [Attention].
func (f format) bytes(elements, rank int64) int64 {
	if elements == 0 {
		return 0
	}
	var rotary int64
	if f.rotaryBytes > 0 && rank > 0 {
		rotary, elements = (elements-rank)*f.rotaryBytes, rank
	}
	return divideUp(elements*f.bits, 8) + divideUp(elements, cmp.Or(f.scaleEvery, elements))*f.scaleBytes + rotary
}

func divideUp(a, b int64) int64 { return (a + b - 1) / b }
