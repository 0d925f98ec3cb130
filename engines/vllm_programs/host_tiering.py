"""Lets a vLLM server on a CPU use its offloading tiers. vLLM loads this as an out-of-tree spec.

Only the copy between the KV cache and the primary tier is replaced, since vLLM's own needs a GPU.
"""

import torch
from vllm.v1.kv_offload.base import OffloadingWorker, TransferResult
from vllm.v1.kv_offload.cpu.shared_offload_region import SharedOffloadRegion
from vllm.v1.kv_offload.tiering.spec import TieringOffloadingSpec


class HostWorker(OffloadingWorker):
    def __init__(self, kv_caches, region):
        self._region = region
        self._finished = []
        self._layers = [
            (
                cache.tensor.view(torch.int8).view(-1, cache.page_size_bytes),
                region.create_next_worker_view(cache.page_size_bytes),
            )
            for cache in kv_caches.tensors
        ]

    def submit_store(self, job_id, src_spec, dst_spec):
        for cache, tier in self._layers:
            tier[dst_spec.block_ids.tolist()] = cache[src_spec.block_ids.tolist()]
        self._finished.append(TransferResult(job_id, success=True))
        return True

    def submit_load(self, job_id, src_spec, dst_spec, expedited=False):
        for cache, tier in self._layers:
            cache[dst_spec.block_ids.tolist()] = tier[src_spec.block_ids.tolist()]
        self._finished.append(TransferResult(job_id, success=True))
        return True

    def get_finished(self):
        finished, self._finished = self._finished, []
        return finished

    def wait(self, job_ids):
        """Each copy has ended by the time it is submitted."""


class HostTieringSpec(TieringOffloadingSpec):
    def get_worker(self, kv_caches):
        assert self.blocks_per_chunk == 1
        region = SharedOffloadRegion(
            engine_id=self.config.engine_id,
            num_chunks=self.num_chunks,
            rank=0,
            kv_bytes_per_chunk=self.kv_bytes_per_chunk,
            cpu_page_size=self.cpu_page_size_per_worker,
        )
        return HostWorker(kv_caches, region)
