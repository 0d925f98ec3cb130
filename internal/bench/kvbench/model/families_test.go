package model

import (
	"fmt"
	"strings"
	"testing"
)

// list spells out a JSON list that has an item for each letter.
func list(letters string, items map[rune]string) string {
	var all []string
	for _, letter := range letters {
		all = append(all, items[letter])
	}
	return "[" + strings.Join(all, ",") + "]"
}

func layerTypes(period string, layers int) string {
	names := map[rune]string{'f': `"full_attention"`, 's': `"sliding_attention"`, 'l': `"linear_attention"`, 'm': `"mamba"`, 'a': `"attention"`}
	return fmt.Sprintf(`"num_hidden_layers": %d, "layer_types": %s, `, layers, list(strings.Repeat(period, layers)[:layers], names))
}

func grouped(layers, heads, kvHeads, width int) string {
	return fmt.Sprintf(`"num_hidden_layers": %d, "num_attention_heads": %d, "num_key_value_heads": %d, "hidden_size": %d`, layers, heads, kvHeads, width)
}

const (
	latent512 = `"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128, "num_key_value_heads": 128`
	deltaNet  = `"linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16, "head_dim": 256`

	bf16, fp32 = 2, 4
	kv         = 2 * bf16 // an element of a key, and one of a value
)

// Each config has the keys that bear on the cache, as in the published one.
func TestPublishedFamilies(t *testing.T) {
	for name, c := range map[string]struct {
		config string
		want   totals
	}{
		"Llama 3.1 70B":  {grouped(80, 64, 8, 8192), totals{full: 80 * 8 * 128 * kv}},
		"Mixtral 8x22B":  {grouped(56, 48, 8, 6144) + `, "model_type": "mixtral", "sliding_window": null`, totals{full: 56 * 8 * 128 * kv}},
		"Qwen3 32B":      {grouped(64, 64, 8, 5120) + `, "head_dim": 128, "use_sliding_window": false`, totals{full: 64 * 8 * 128 * kv}},
		"MiniMax-M2.5":   {grouped(62, 48, 8, 3072) + `, "head_dim": 128, "num_mtp_modules": 3`, totals{full: 62 * 8 * 128 * kv}},
		"Command R":      {grouped(40, 64, 64, 8192), totals{full: 40 * 64 * 128 * kv}},
		"EXAONE 3":       {`"num_layers": 32, "num_key_value_heads": 8, "head_dim": 128, "torch_dtype": "float32"`, totals{full: 32 * 8 * 128 * 2 * fp32}},
		"GLM-4 9B":       {`"num_layers": 40, "multi_query_group_num": 2, "kv_channels": 128`, totals{full: 40 * 2 * 128 * kv}},
		"Mistral 7B 0.1": {grouped(32, 32, 8, 4096) + `, "model_type": "mistral", "sliding_window": 4096`, totals{windowed: 32 * 8 * 128 * kv, window: 4096}},
		"Phi-3":          {grouped(32, 32, 32, 3072) + `, "model_type": "phi3", "sliding_window": 262144`, totals{windowed: 32 * 32 * 96 * kv, window: 262144}},
		"Qwen2.5-VL 7B": {
			grouped(28, 28, 4, 3584) + `, "model_type": "qwen2_5_vl", "sliding_window": 32768, "use_sliding_window": false, "max_window_layers": 28`,
			totals{full: 28 * 4 * 128 * kv},
		},
		"Nemotron Super 49B": {
			`"num_hidden_layers": 80, "num_attention_heads": 64, "hidden_size": 8192, "num_key_value_heads": null, "block_configs": ` +
				list("aaaaaa--aaa-"+strings.Repeat("a", 30)+"----------a------------------aaaaaaaaa", map[rune]string{
					'a': `{"attention": {"n_heads_in_group": 8, "no_op": false, "window_length": null}}`, '-': `{"attention": {"n_heads_in_group": null, "no_op": true}}`,
				}),
			totals{full: 49 * 8 * 128 * kv},
		},

		"Gemma 2 2B": {
			grouped(26, 8, 4, 2304) + `, "model_type": "gemma2", "head_dim": 256, "sliding_window": 4096`,
			totals{full: 13 * 4 * 256 * kv, windowed: 13 * 4 * 256 * kv, window: 4096},
		},
		"Gemma 3 27B": {
			`"text_config": {` + grouped(62, 32, 16, 5376) + `, "model_type": "gemma3_text", "head_dim": 128, "sliding_window": 1024}`,
			totals{full: 10 * 16 * 128 * kv, windowed: 52 * 16 * 128 * kv, window: 1024},
		},
		"Gemma 4 26B": {
			`"text_config": {` + layerTypes("sssssf", 30) + `"model_type": "gemma4_text", "num_key_value_heads": 8, "head_dim": 256, "sliding_window": 1024,
				"attention_k_eq_v": true, "num_global_key_value_heads": 2, "global_head_dim": 512, "num_kv_shared_layers": 0}`,
			totals{full: 5 * 2 * 512 * kv, windowed: 25 * 8 * 256 * kv, window: 1024},
		},
		"gpt-oss-120b": {
			layerTypes("sf", 36) + `"model_type": "gpt_oss", "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128`,
			totals{full: 18 * 8 * 64 * kv, windowed: 18 * 8 * 64 * kv, window: 128},
		},
		"Llama 4": {
			`"text_config": {` + grouped(48, 40, 8, 5120) + `, "model_type": "llama4_text", "head_dim": 128, "attention_chunk_size": 8192, "no_rope_layers": []}`,
			totals{full: 12 * 8 * 128 * kv, windowed: 36 * 8 * 128 * kv, window: 8192},
		},
		"MiMo-V2-Flash": {
			grouped(48, 64, 4, 4096) + `, "head_dim": 192, "v_head_dim": 128, "sliding_window": 128, "sliding_window_size": 128, "attention_chunk_size": 128,
				"swa_num_attention_heads": 64, "swa_num_key_value_heads": 8, "swa_head_dim": 192, "swa_v_head_dim": 128, "hybrid_layer_pattern": ` +
				list("fssss"+strings.Repeat("fsssss", 7)+"f", map[rune]string{'f': "0", 's': "1"}),
			totals{full: 9 * 4 * (192 + 128) * bf16, windowed: 39 * 8 * (192 + 128) * bf16, window: 128},
		},
		"Step 3.7 Flash": {
			layerTypes("fsss", 45) + `"num_key_value_heads": 8, "head_dim": 128, "sliding_window": 512, "num_nextn_predict_layers": 3`,
			totals{full: 12 * 8 * 128 * kv, windowed: 33 * 8 * 128 * kv, window: 512},
		},

		"DeepSeek-V3 and Kimi K2": {`"num_hidden_layers": 61, ` + latent512, totals{full: 61 * 576 * bf16}},
		"MiniCPM3":                {grouped(62, 40, 40, 2560) + `, "kv_lora_rank": 256, "qk_rope_head_dim": 32`, totals{full: 62 * 288 * bf16}},
		"DeepSeek-V3.2":           {`"num_hidden_layers": 61, "index_head_dim": 128, "index_n_heads": 64, ` + latent512, totals{full: 61 * (576*bf16 + 132)}},
		"GLM-5.2": {
			`"num_hidden_layers": 78, "index_head_dim": 128, "index_topk_freq": 4, "index_skip_topk_offset": 3, ` + latent512 + `, "indexer_types": ` +
				list("fffsss"+strings.Repeat("fsss", 18), map[rune]string{'f': `"full"`, 's': `"shared"`}),
			totals{full: 78*576*bf16 + 21*132},
		},
		"MiniMax-M3": {
			grouped(60, 64, 4, 6144) + fmt.Sprintf(`, "head_dim": 128, "sparse_attention_config": {"use_sparse_attention": true, "sparse_index_dim": 128,
				"sparse_attention_freq": %[1]s, "sparse_disable_index_value": %[1]s}`, "[0,0,0"+strings.Repeat(",1", 57)+"]"),
			totals{full: 60*4*128*kv + 57*128*bf16},
		},
		"DeepSeek-V4-Flash": {
			`"num_hidden_layers": 43, "num_nextn_predict_layers": 1, "num_key_value_heads": 1, "head_dim": 512, "qk_rope_head_dim": 64, "sliding_window": 128,
				"index_head_dim": 128, "compress_ratios": [0,0` + strings.Repeat(",4,128", 20) + `,4,0]`,
			totals{
				full: 21*(512*bf16+132)/4 + 20*512*bf16/128, windowed: 43 * 512 * bf16, window: 128,
				state: (21*8*(2048+512) + 20*128*1024) * fp32,
			},
		},

		"Qwen3-Next": {
			grouped(48, 16, 2, 2048) + `, "full_attention_interval": 4, "linear_num_value_heads": 32, ` + deltaNet,
			totals{full: 12 * 2 * 256 * kv, state: 36 * (8192*3 + 32*128*128) * bf16},
		},
		"Qwen3.5 27B": {
			`"text_config": {` + layerTypes("lllf", 64) + `"num_key_value_heads": 4, "linear_num_value_heads": 48, "mamba_ssm_dtype": "float32", ` + deltaNet + `}`,
			totals{full: 16 * 4 * 256 * kv, state: 48 * (10240*3*bf16 + 48*128*128*fp32)},
		},
		"Kimi K3": {
			`"num_hidden_layers": 93, ` + latent512 + `, "linear_attn_config": {"head_dim": 128, "num_heads": 96, "short_conv_kernel_size": 4,
				"full_attn_layers": [4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60, 64, 68, 72, 76, 80, 84, 88, 92, 93]}`,
			totals{full: 24 * 576 * bf16, state: 69 * (3*96*128*3*bf16 + 96*128*128*fp32)},
		},
		"Nemotron 3 Nano": {
			grouped(52, 32, 2, 2688) + `, "head_dim": 128, "hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
				"model_type": "nemotron_h", "mamba_num_heads": 64, "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4`,
			totals{full: 6 * 2 * 128 * kv, state: 23 * (6144*3*bf16 + 64*64*128*fp32)},
		},
	} {
		wantTotals(t, name, c.config, c.want)
	}
}

// These are small models, in the ways that further families have to describe their layers.
func TestOtherFamilies(t *testing.T) {
	const (
		head    = 2 * 16 * kv
		mamba2  = `, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_n_groups": 1, "mamba_d_state": 16, "mamba_d_conv": 4, "mamba_expand": 2`
		ofMamba = (64*3 + 4*8*16) * bf16
	)
	six := grouped(6, 4, 2, 64)
	for name, c := range map[string]struct {
		config string
		want   totals
	}{
		"Bamba":     {six + mamba2 + `, "attn_layer_indices": [0, 5]`, totals{full: 2 * head, state: 4 * ofMamba}},
		"Granite 4": {layerTypes("mma", 6) + `"num_key_value_heads": 2, "head_dim": 16` + mamba2, totals{full: 2 * head, state: 4 * ofMamba}},
		"Falcon-H1": {six + mamba2 + `, "model_type": "falcon_h1"`, totals{full: 6 * head, state: 6 * ofMamba}},
		"LFM2":      {six + `, "full_attn_idxs": [2], "conv_L_cache": 3, "conv_dim": 64`, totals{full: head, state: 5 * 64 * 2 * bf16}},
		"MiniMax-M1": {
			six + `, "model_type": "minimax_m1", "attn_type_list": [0, 0, 1, 0, 0, 1]`, totals{full: 2 * head, state: 4 * 4 * 16 * 16 * bf16},
		},
		"Jamba": {
			six + `, "attn_layer_period": 4, "attn_layer_offset": 1, "mamba_d_state": 16, "mamba_d_conv": 4, "mamba_expand": 2, "intermediate_size": 999`,
			totals{full: 2 * head, state: 4 * 128 * (3 + 16) * bf16},
		},
		"Mamba": {
			`"model_type": "mamba", "num_hidden_layers": 6, "intermediate_size": 128, "state_size": 16, "conv_kernel": 4`, totals{state: 6 * 128 * (3 + 16) * bf16},
		},
		"Command A": {six + `, "model_type": "cohere2", "sliding_window": 9`, totals{full: head, windowed: 5 * head, window: 9}},
		"EXAONE 4":  {six + `, "sliding_window_pattern": "LLG", "sliding_window": 9`, totals{full: 2 * head, windowed: 4 * head, window: 9}},
		"Qwen2":     {six + `, "use_sliding_window": true, "max_window_layers": 4, "sliding_window": 9`, totals{full: 4 * head, windowed: 2 * head, window: 9}},
		"SmolLM3":   {six + `, "no_rope_layers": [1, 1, 0, 1, 1, 0]`, totals{full: 6 * head}},
		"DBRX":      {`"n_layers": 6, "n_heads": 4, "d_model": 64, "attn_config": {"kv_n_heads": 2}`, totals{full: 6 * head}},
		"DeciLM":    {six + `, "num_key_value_heads_per_layer": [2, 2, 4, 4, 4, 4]`, totals{full: 10 * head}},
		"LongCat":   {`"model_type": "longcat_flash", "num_layers": 3, ` + latent512, totals{full: 6 * 576 * bf16}},
		"Gemma 3n": {
			layerTypes("ssf", 6) + `"num_key_value_heads": 2, "head_dim": 16, "sliding_window": 9, "num_kv_shared_layers": 2`,
			totals{full: head, windowed: 3 * head, window: 9},
		},
		"GLM-5.2, by its period": {
			`"num_hidden_layers": 78, "index_head_dim": 128, "index_topk_freq": 4, "index_skip_topk_offset": 3, ` + latent512, totals{full: 78*576*bf16 + 21*132},
		},

		"Gemma 4, as Transformers saves it": {six + `, "per_layer_config": {"05": {"head_dim": 32}}`, totals{full: 7 * head}},
		"MiMo, as Transformers saves it": {
			layerTypes("fs", 6) + `"model_type": "mimo_v2_flash", "num_key_value_heads": 2, "head_dim": 16, "sliding_window": 9`,
			totals{full: 3 * head, windowed: 6 * head, window: 9},
		},
		"DeepSeek-V4, as Transformers saves it": {
			`"num_hidden_layers": 2, "layer_types": ["sliding_attention", "heavily_compressed_attention"], "compress_rates": {"heavily_compressed_attention": 8},
				"head_dim": 16, "qk_rope_head_dim": 4, "sliding_window": 9`,
			totals{full: 16 * bf16 / 8, windowed: 2 * 16 * bf16, window: 9, state: 8 * 32 * fp32},
		},
	} {
		wantTotals(t, name, c.config, c.want)
	}
}
