"""Chunks of KV whose bytes follow from their number, so that any process can tell what one should hold."""

import random

import torch
from classes import LMCacheMetadata
from lmcache.utils import CacheEngineKey
from lmcache.v1.memory_management import MemoryFormat

TOKENS = 256
BYTES = 1 << 20
METADATA = LMCacheMetadata(
    model_name="maker/model",
    world_size=1,
    local_world_size=1,
    worker_id=0,
    local_worker_id=0,
    kv_dtype=torch.bfloat16,
    kv_shape=(4, 2, TOKENS, 4, 64),
)


def key(number):
    return CacheEngineKey(METADATA.model_name, 1, 0, number, METADATA.kv_dtype)


def content(number):
    return torch.frombuffer(bytearray(random.Random(number).randbytes(BYTES)), dtype=torch.uint8)


def allocate(allocator, number=None):
    """Returns one of LMCache's memory objects, which holds a chunk or else zeros."""
    chunk = allocator.allocate(METADATA.get_shapes(), METADATA.get_dtypes(), MemoryFormat.KV_2LTD)
    chunk.raw_tensor.view(torch.uint8).flatten()[:] = 0 if number is None else content(number)
    return chunk


def check(chunks, numbers):
    """Checks memory objects, and frees them."""
    for chunk, number in zip(chunks, numbers, strict=True):
        assert chunk is not None, f"chunk {number} is missing"
        assert torch.equal(chunk.raw_tensor.view(torch.uint8).flatten(), content(number)), f"chunk {number} is wrong"
        chunk.ref_count_down()
