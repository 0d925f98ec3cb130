package model

import (
	"slices"
	"strings"
	"testing"

	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

// The counts are those of Transformers' own models, on PyTorch's meta device.
func TestWeightsHaveThePublishedNumberOfParameters(t *testing.T) {
	for name, want := range map[string]int64{
		"llama-3.1-8b": 8_030_261_248, "llama-3.1-70b": 70_553_706_496, "qwen3-8b": 8_190_735_360, "deepseek-v3": 671_026_404_352,
	} {
		w := Must(Must(Find(name)).Weights())
		var got int64
		for _, weight := range append(slices.Concat(w.Layers...), w.Outer...) {
			got += weight.Elements()
		}
		if got != want || w.Type != "bfloat16" || w.ElementSize != 2 {
			t.Errorf("%s has %d parameters of %s, want %d", name, got, w.Type, want)
		}
	}
}

func TestWeightsThatAreNotKnownAreRefused(t *testing.T) {
	const cache = `"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 8`
	for more, want := range map[string]string{
		`"intermediate_size": 8`: "no vocab_size",
		`"vocab_size": 8`:        "no intermediate_size",
		`"vocab_size": 8, "intermediate_size": 8, "num_experts": 1e9`:                       "num_experts",
		`"vocab_size": 8, "intermediate_size": 8, "layer_types": ["full_attention", "mlp"]`: "layer 1",
	} {
		m := Must(read("config", strings.NewReader("{"+cache+", "+more+"}")))
		WantError(t, ErrOf(m.Weights()), nil, want)
	}
}
