"""Attention on a CPU that keeps a block as a GPU's does: vllm serve --worker-cls token_major.Worker

A GPU's block is [head, token, K and V], which vLLM relies on when it joins small blocks into large ones. Its kernel for
a CPU packs a block in another order. So unequal block sizes can be tested on a CPU only with this one.
"""

import torch
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, CPUAttentionBackendImpl
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.worker.cpu_worker import CPUWorker as Worker

__all__ = ["Worker"]


class Attention(CPUAttentionBackendImpl):
    def do_kv_cache_update(self, layer, key, value, kv_cache, slot_mapping):
        block_tokens = kv_cache.shape[2]
        kv_cache[slot_mapping // block_tokens, :, slot_mapping % block_tokens] = torch.cat([key, value], -1)

    def forward(self, layer, query, key, value, kv_cache, attn_metadata, output=None, **_):
        if attn_metadata is None:  # warming up
            return output
        starts = attn_metadata.query_start_loc.tolist()
        for index, length in enumerate(attn_metadata.seq_lens.tolist()):
            new = slice(starts[index], starts[index + 1])
            blocks = attn_metadata.block_table[index, : -(-length // kv_cache.shape[2])]
            keys, values = kv_cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length].chunk(2, -1)
            queries = query[new].transpose(0, 1)
            visible = torch.ones(length, length, dtype=torch.bool).tril()[-queries.shape[1] :]
            attended = torch.nn.functional.scaled_dot_product_attention(
                queries, keys, values, visible, scale=self.scale, enable_gqa=True
            )
            output[new] = attended.transpose(0, 1)
        return output


@register_backend(AttentionBackendEnum.CPU_ATTN)
class Backend(CPUAttentionBackend):
    @staticmethod
    def get_name():
        return "CUSTOM"

    @staticmethod
    def get_impl_cls():
        return Attention
