"""Runs SGLang's server on a CPU: sglang_cpu.py [SGLang's flags]

Each patch stands in for a GPU, and NIXL and Mooncake need it as much as Ferry does. They are applied on import
because SGLang spawns its schedulers, and each of those imports this file again.
"""

import functools
import runpy
import sys
import types


def provide_vllm_kernels():
    """SGLang imports this kernel when it finds no GPU, and then uses PyTorch's."""

    def rotary_embedding(*args, **kwargs):
        raise NotImplementedError("vLLM's kernels are not installed")

    kernels = types.ModuleType("vllm._custom_ops")
    kernels.rotary_embedding = rotary_embedding
    sys.modules[kernels.__name__] = kernels


def call_the_cache_dram():
    """SGLang calls its KV cache VRAM whatever the device is."""
    from nixl._api import nixl_agent

    def with_dram(method):
        @functools.wraps(method)
        def call(*args, **kwargs):
            return method(*("DRAM" if isinstance(a, str) and a == "VRAM" else a for a in args), **kwargs)

        return call

    for name in ("register_memory", "get_xfer_descs", "prep_xfer_dlist"):
        setattr(nixl_agent, name, with_dram(getattr(nixl_agent, name)))


def send_plain_indices():
    """With Mooncake, SGLang would copy the indices of pages to the host on a CUDA stream."""
    from sglang.srt.disaggregation.mooncake.conn import MooncakeKVSender

    MooncakeKVSender.supports_host_tensor_indices = False


def provide_hicache_kernels():
    """HiCache pins its host pool with CUDA, and copies between that and the device's pool with CUDA kernels."""
    from sglang.srt.mem_cache.pool_host import common, mha

    def to_host(src_ptrs, dst_ptrs, src_indices, dst_indices, page_size):
        layers = len(src_ptrs) // 2
        for i, layer in enumerate(src_ptrs):
            dst_ptrs[i // layers][dst_indices // page_size, i % layers, dst_indices % page_size] = layer[src_indices]

    def to_device(src_ptrs, dst_ptrs, src_indices, dst_indices, layer_id, page_size):
        for host, layer in zip(src_ptrs, dst_ptrs, strict=True):
            layer[dst_indices] = host[src_indices // page_size, layer_id, src_indices % page_size]

    common._cuda_host_register = lambda *args: None
    mha.transfer_kv_all_layer_direct_lf_pf = to_host
    mha.transfer_kv_per_layer_direct_pf_lf = to_device


provide_vllm_kernels()
if "nixl" in sys.argv:
    call_the_cache_dram()
else:
    send_plain_indices()
if "--enable-hierarchical-cache" in sys.argv:
    provide_hicache_kernels()

if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
