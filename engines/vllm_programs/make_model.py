"""Makes a tiny model with random weights, and questions for it: make_model.py KIND DIRECTORY COUNT

A question is a prompt of token IDs and the greedy answer that Transformers computes, so vLLM has no part in it.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY = 512
ANSWER_TOKENS = 8
PROMPT_TOKENS = 112, 128, 129, 150  # four or five blocks of 32
# A question is dropped if two logits of a step are closer than this. Rounding, which varies by batch, is far less.
MARGIN = 0.02

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,  # of 64 each, the only size that the tests' kernels are compiled for
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": False,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
KINDS = {
    "gqa": {"model_type": "llama"},
    "tied": {"model_type": "qwen2", "tie_word_embeddings": True},
    "experts": {"model_type": "mixtral", "num_local_experts": 4},
    "sliding": {"model_type": "mistral", "sliding_window": 64},
    "hybrid": {
        "model_type": "ministral",
        "head_dim": 64,
        "sliding_window": 64,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "mla": {
        "model_type": "deepseek_v2",
        "num_key_value_heads": 4,
        "first_k_dense_replace": 2,  # no experts
        "q_lora_rank": None,
        # vLLM's kernel for a CPU takes no other latent size.
        "kv_lora_rank": 512,
        "qk_rope_head_dim": 64,
        "qk_nope_head_dim": 64,
        "v_head_dim": 64,
    },
    "mamba": {
        "model_type": "nemotron_h",
        "hybrid_override_pattern": "M*",
        "head_dim": 64,
        "mamba_num_heads": 4,
        "n_groups": 2,
        "ssm_state_size": 16,
        "chunk_size": 32,
    },
}
# Each query attends to about a tenth of the prompt, and what it finds there outweighs its own token.
GAINS = {"q_proj": 1.5, "o_proj": 4, "embed_tokens": 16, "embeddings": 16}


def make_model(kind):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**COMMON | KINDS[kind]), dtype=torch.float32)
    for name, weight in model.named_parameters():
        if weight.dim() > 1:
            weight.normal_(std=GAINS.get(name.split(".")[-2], 1) / weight[0].numel() ** 0.5)
        elif name.endswith("A_log"):
            weight.fill_(-5)  # Mamba's state forgets slowly
    if model.config.tie_word_embeddings:
        model.lm_head.weight /= GAINS["embed_tokens"]  # or each token would predict itself
    return model.eval()


def make_questions(model, length, count):
    prompts = torch.randint(VOCABULARY, (count, length))
    output = model.generate(
        prompts, max_new_tokens=ANSWER_TOKENS, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    best, second = torch.stack(output.logits).topk(2).values.unbind(-1)
    clear = (best - second > MARGIN).all(0)
    return [{"prompt": row[:length], "answer": row[length:]} for row in output.sequences[clear].tolist()]


def main(kind, directory, count):
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = make_model(kind)
    model.save_pretrained(directory)
    if kind == "hybrid":  # vLLM knows Ministral by its older name
        config = directory / "config.json"
        config.write_text(config.read_text().replace("MinistralForCausalLM", "MistralForCausalLM"))

    questions = []
    while len(questions) < count:
        batches = [make_questions(model, length, 16) for length in PROMPT_TOKENS]
        questions += [question for row in zip(*batches, strict=False) for question in row]
    (directory / "questions.json").write_text(json.dumps(questions[:count]))


main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
