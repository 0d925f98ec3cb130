// Package model says what each layer of a language model keeps of a prompt, from a Hugging Face config.json.
// [Model.Weights] gives its weights.
//
// # What a layer moves
//
//   - Full attention: every page of keys and of values, which may differ in width.
//   - A sliding window: the pages that hold the last sliding_window tokens.
//   - Chunked attention: the pages of the last chunk.
//   - Latent attention: one vector of kv_lora_rank + qk_rope_head_dim elements for each token, which every rank holds.
//   - A sparse attention's indexer: one more key, on every rank. DeepSeek's is fp8 with a scale, in any type of cache.
//   - Compressed attention (DeepSeek-V4): a window, a vector for each block of tokens, and the compressor's state.
//   - Mamba, Mamba-2, Gated DeltaNet, Kimi Delta Attention, lightning attention or a short convolution: a state, once for
//     each prompt. It has a region for each projection's last inputs and one for the recurrent state. Ranks share out its heads.
//   - No attention, or another layer's cache: nothing.
//
// An engine may also pad pages, and send one more for a window. Layers for multi-token prediction, and the caches of image
// and audio encoders, are not counted.
//
// # Keys
//
//   - The language model is text_config, llm_config, language_config or thinker_config, or else the top level.
//   - The layers number num_hidden_layers, or the length of layers_block_type.
//   - Their kinds come from layer_types, layers_block_type, hybrid_override_pattern, hybrid_layer_pattern, attn_type_list,
//     no_rope_layers, block_configs, linear_attn_config, full_attn_idxs, attn_layer_indices, attn_layer_period,
//     full_attention_interval, sliding_window_pattern, max_window_layers, compress_ratios and num_kv_shared_layers.
//     Without those they follow the family's own pattern, as for Gemma and Llama 4, or are all alike.
//   - The KV heads are num_key_value_heads, or 1 with multi_query, or else num_attention_heads.
//   - A head's width is head_dim and v_head_dim, or the family's, or hidden_size / num_attention_heads.
//   - Some layers may have other heads, by swa_num_key_value_heads, swa_head_dim, swa_v_head_dim, num_global_key_value_heads,
//     global_head_dim, per_layer_config or block_configs.
//   - Latent attention has kv_lora_rank and qk_rope_head_dim.
//   - An indexer has index_head_dim, indexer_types or sparse_attention_config.
//   - The element is quantization_config.kv_cache_scheme, dtype or torch_dtype, or else bfloat16. Quantised weights do not change it.
//   - A recurrent state's element is mamba_ssm_cache_dtype or mamba_ssm_dtype. Without those it is as in vLLM: float32 for
//     Kimi and Nemotron, and otherwise dtype.
//
// Older spellings such as n_layer and n_head work too. A missing or malformed dimension is an error that names the key. So are
// an unknown kind of layer, and an unread key whose name says that it shapes the cache, such as kv_source_layers. Among the
// models refused are Qwen4, Zamba, RecurrentGemma, RWKV, Llama 3.2 Vision and encoder-decoder models.
//
// # Types of cache
//
// These are the bytes in a head of n elements, with other spellings in brackets. Results have the first spelling. vLLM's other
// packed types, such as turboquant_k8v4, are refused.
//
//	float32 (float, fp32)                        4n
//	bfloat16 (bf16), float16 (half, fp16)        2n
//	fp8 (fp8_e4m3, fp8_e5m2, fp8_inc), int8      n
//	fp8_per_token_head, int8_per_token_head      n + 4
//	int4_per_token_head                          n/2 + 4
//	nvfp4 (nvfp4_4over6)                         n/2 + n/16
//	fp8_ds_mla, for latent attention             656 for DeepSeek-V3, and 584 for V4
//	nvfp4_ds_mla, for latent attention           352
//
// # What has been checked
//
// Shapes were compared, layer by layer, with the cache that Transformers 5.27 builds for 128 tokens on PyTorch's meta device.
// Transformers differs by convention in two places: it lists DeepSeek-V4's one vector as both key and value, and MiMo's window
// as one token longer. Sizes of elements, scales and the sharing of a state between ranks follow vLLM 0.36's source. No engine
// was run. The published configs are the copies in the aiconfigurator, OME and InferSim repositories, of which some are abridged.
//
//   - With published configs: Llama 3.1, Llama 4, Mistral, Mixtral, Qwen2.5-VL, Qwen3, Qwen3-Next, Qwen3.5, Gemma 2, Gemma 3,
//     Gemma 4, gpt-oss, DeepSeek-V3, V3.2 and V4, Kimi K2 and K3, GLM-5 and 5.2, MiniMax-M2 and M3, MiMo-V2-Flash, Nemotron-H,
//     Nemotron 3, Phi-3, Command R, EXAONE 3 and MiniCPM3.
//   - With published configs, but no reference beyond their own keys: Llama Nemotron Super, Step 3.7 and GLM-4.
//   - With Transformers' default configs: Jamba, Bamba, Granite 4, Falcon-H1, LFM2, Mamba, Mamba-2, Kimi Linear, OLMo 3,
//     OLMo Hybrid, Gemma 3n, Command A, EXAONE 4, GLM-4.5, SmolLM3, LongCat-Flash and others, over 120 model types in all.
package model
