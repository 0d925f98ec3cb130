package model

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// totals are a whole model's bytes for each token, in all of a prompt and within a window, and its bytes of state.
type totals struct{ full, windowed, window, state int64 }

func totalsOf(m Model) (sum totals) {
	for _, t := range m.Tensors() {
		switch bytes := t.Heads * t.HeadBytes / t.Stride; {
		case t.Reach.State:
			sum.state += bytes
		case t.Reach.Window > 0:
			sum.windowed, sum.window = sum.windowed+bytes, t.Reach.Window
		default:
			sum.full += bytes
		}
	}
	return sum
}

func withKeys(keys string) (Model, error) { return read("m", strings.NewReader("{"+keys+"}")) }

func wantTotals(t *testing.T, name, keys string, want totals) {
	t.Helper()
	if m, err := withKeys(keys); err != nil || totalsOf(m) != want {
		t.Errorf("%s: got %+v, %v; want %+v", name, totalsOf(m), err, want)
	}
}

const four = `"num_hidden_layers": 4, "num_attention_heads": 16, "hidden_size": 1024`

func TestConfigsAsTheyAreWrittenAndSaved(t *testing.T) {
	utf16 := Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("{" + four + "}"))
	for text, want := range map[string]string{
		`{` + four + `}`: "4 layers, 16 KV heads of 64, bfloat16",
		`{` + four + `, "num_key_value_heads": 2, "head_dim": null, "torch_dtype": "float16"}`:           "4 layers, 2 KV heads of 64, float16",
		`{` + four + `, "num_key_value_heads": 2, "head_dim": 128, "dtype": "float32"}`:                  "4 layers, 2 KV heads of 128, float32",
		`{` + four + `, "num_key_value_heads": 16, "kv_lora_rank": 256, "qk_rope_head_dim": 32}`:         "4 layers, a latent vector of 288",
		`{"dtype": "float16", "vision_config": {"num_hidden_layers": 9}, "text_config": {` + four + `}}`: "4 layers, 16 KV heads of 64, float16",
		`{"thinker_config": {"text_config": {` + four + `, "model_type": "gemma3_text"}}}`:               "4 KV heads of 256 in a window of 4,096",
		`{"n_layer": 3, "n_head": 4, "n_embd": 128, "multi_query": true}`:                                "3 layers, 1 KV heads of 32",
		`{` + four + `, "hybrid_override_pattern": "-*-*", "time_step_limit": [0.0, Infinity]}`:          "2 with no cache of their own; 2 with 16 KV heads",
		`{` + four + `, "quantization_config": {"quant_method": "fp8"}}`:                                 "of 64, bfloat16",
		`{` + four + `, "quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}`:                    "of 64, fp8",

		"\ufeff{\r\n" + four + "}\r\n\r\n": "4 layers, 16 KV heads of 64",
		utf16:                              "4 layers, 16 KV heads of 64",
	} {
		m, err := Find(filepath.Dir(TempFile(t, "config.json", text)))
		if got := strings.Join(m.Describe(), "; "); err != nil || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		``:                           "line 1 is not JSON",
		"{\n\"a\": 1,\n}":            "line 3 is not JSON",
		`[]`:                         "not a JSON object",
		`null`:                       "no num_hidden_layers",
		`{"num_hidden_layers": 2}`:   "no num_attention_heads",
		`{"num_hidden_layers": "2"}`: `num_hidden_layers is "2"`,

		`{"n_layer": 3, "n_head": 3, "n_embd": 128}`: "do not divide",
		strings.Repeat(" ", maxConfigBytes) + "{}":   "longer than 16 MiB",
	} {
		WantError(t, ErrOf(Find(TempFile(t, "config.json", text))), nil, "config.json: ", want)
	}
	WantError(t, ErrOf(Find("llama-9")), nil, `"llama-9"`, "llama-3.1-70b")
}

func TestWhatCannotBeAccountedForIsAnErrorThatNamesTheKey(t *testing.T) {
	for keys, want := range map[string]string{
		`"num_key_value_heads": 0`:                            "num_key_value_heads is 0",
		`"num_kv_heads": [3, 3, 4, 4]`:                        "num_kv_heads is [3,3,4,4]",
		`"head_dim": 1e30`:                                    "head_dim is 1e+30",
		`"v_head_dim": NaN`:                                   "v_head_dim is -1",
		`"kv_lora_rank": 512`:                                 "no qk_rope_head_dim",
		`"layer_types": ["full_attention"]`:                   "layer_types is [\"full_attention\"], and must be a list for the 4 layers",
		`"layer_types": ["moe", "moe", "moe", "retention"]`:   `layer_types has "retention"`,
		`"hybrid_override_pattern": "----"`:                   "none of its 4 layers",
		`"hybrid_layer_pattern": [0, 1, 1, 0]`:                "no sliding_window",
		`"sliding_window_pattern": "LXG"`:                     `sliding_window_pattern has "X"`,
		`"full_attention_interval": 4`:                        "no key that gives the size",
		`"full_attn_idxs": [4]`:                               "an item of full_attn_idxs is 4",
		`"linear_attn_config": {"kda_layers": [1]}`:           "full_attn_layers is null",
		`"model_type": "new", "sliding_window": 128`:          "no layer_types to say for which layers",
		`"attention_chunk_size": 128`:                         "no layer_types to say for which layers",
		`"cross_attention_layers": [3]`:                       "it has cross_attention_layers",
		`"kv_source_layers": [0, 0, 2, 2]`:                    "it has kv_source_layers",
		`"mamba_d_state": 16`:                                 "it has mamba_d_state",
		`"total_ut_steps": 4`:                                 "it has total_ut_steps",
		`"is_encoder_decoder": true`:                          "it has is_encoder_decoder",
		`"type_vocab_size": 2`:                                "an encoder",
		`"per_layer_config": {"4": {}}`:                       `per_layer_config has "4"`,
		`"per_layer_config": {"1": {"skip": ["attention"]}}`:  "it has skip",
		`"sparse_attention_config": {"sparse_index_dim": 64}`: "it has sparse_attention_config",
		`"index_head_dim": 64`:                                "it has index_head_dim",

		`"block_configs": [{}, {}, {}, {}]`: "no n_heads_in_group",
		`"block_configs": ` + list("aaaa", map[rune]string{'a': `{"attention": {"n_heads_in_group": 8, "window_length": 64}}`}): "it has window_length",
	} {
		WantError(t, ErrOf(withKeys(four+", "+keys)), nil, want)
	}
	WantError(t, ErrOf(withKeys(`"text_config": {"model_type": "qwen2", `+four+`}`)), nil, "no num_key_value_heads")
}

func TestCacheTypes(t *testing.T) {
	const (
		plain      = `"num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 128, "dtype": "float32"`
		latent     = `"num_hidden_layers": 1, ` + latent512
		compressed = `"num_hidden_layers": 1, "head_dim": 512, "qk_rope_head_dim": 64, "sliding_window": 128, "compress_ratios": [0]`
	)
	for _, c := range []struct {
		keys, names string
		bytes       int64
	}{
		{plain, "auto float32 float", 1024},
		{plain, "bfloat16 bf16 float16 half fp16", 512},
		{plain, "fp8 FP8 fp8_e4m3 fp8_e5m2 fp8_inc int8", 256},
		{plain, "fp8_per_token_head int8_per_token_head", 264},
		{plain, "int4_per_token_head", 136},
		{plain, "nvfp4 nvfp4_4over6", 144},
		{latent, "fp8", 576},
		{latent, "fp8_ds_mla", 656},
		{latent, "nvfp4_ds_mla", 352},
		{compressed, "fp8_ds_mla", 584},
	} {
		for name := range strings.FieldsSeq(c.names) {
			m := Must(withKeys(c.keys))
			Check(t, m.SetType(name))
			if got := totalsOf(m); got.full+got.windowed != c.bytes {
				t.Errorf("%s: got %+v, want %d", name, got, c.bytes)
			}
		}
	}
	m := Must(withKeys(plain))
	WantError(t, m.SetType("fp8_ds_mla"), nil, "for latent attention")
	WantError(t, m.SetType("turboquant_k8v4"), nil, `--kv_cache_dtype is "turboquant_k8v4"`, "nvfp4")
}
