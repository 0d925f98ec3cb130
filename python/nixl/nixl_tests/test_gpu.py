"""KV caches in CUDA tensors, between two processes on a real GPU."""

import importlib
import os
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import pytest

from nixl import nixl_agent, nixl_agent_config

from .kit import child, collect, noise, receive, run

pytestmark = pytest.mark.skipif(not os.environ.get("FERRY_TEST_GPU"), reason="FERRY_TEST_GPU does not promise a GPU")

LAYERS, BLOCKS, BLOCK = 8, 512, 4096


def cache(agent: nixl_agent, seed: int) -> tuple[list[Any], Any]:
    """Register a tensor for each layer, as vLLM does, and return them with a descriptor for each block."""
    torch = importlib.import_module("torch")
    layers = [torch.from_numpy(layer).cuda() for layer in noise(seed, LAYERS, BLOCKS, BLOCK)]
    torch.cuda.synchronize()
    agent.register_memory([(layer.data_ptr(), layer.nbytes, 0, "") for layer in layers], "VRAM")
    return layers, np.array([(block.data_ptr(), BLOCK, 0) for layer in layers for block in layer], np.uint64)


def blocks_of(layers: list[Any]) -> Any:
    return np.concatenate([layer.cpu().numpy() for layer in layers])


def prefill(pipe: Connection) -> None:
    agent = nixl_agent("prefill", nixl_agent_config())
    layers, descriptors = cache(agent, 1)
    pipe.send((agent.get_agent_metadata(), descriptors))
    pipe.send((collect(agent, 1), blocks_of(layers)))
    pipe.recv()


@pytest.mark.usefixtures("transport")
@pytest.mark.parametrize(
    ("operation", "allocator"), [("READ", "backend:native"), ("WRITE", "expandable_segments:True")]
)
def test_scattered_blocks_move_between_two_caches(operation, allocator, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    with child(prefill) as (pipe, _):
        agent: Any = nixl_agent("decode", nixl_agent_config())
        layers, descriptors = cache(agent, 2)
        metadata, theirs = receive(pipe)
        local = agent.prep_xfer_dlist("NIXL_INIT_AGENT", descriptors, "VRAM")
        remote = agent.prep_xfer_dlist(agent.add_remote_agent(metadata), theirs, "VRAM")
        here, there = (np.random.default_rng(seed).permutation(LAYERS * BLOCKS)[:3000] for seed in (3, 4))
        run(agent, agent.make_prepped_xfer(operation, local, here, remote, there, b"done"))
        notifications, remote_blocks = receive(pipe)

    want_remote, want_local = (noise(seed, LAYERS, BLOCKS, BLOCK).reshape(-1, BLOCK) for seed in (1, 2))
    if operation == "READ":
        want_local[here] = want_remote[there]
    else:
        want_remote[there] = want_local[here]
    assert notifications == {"decode": [b"done"]}
    assert np.array_equal(blocks_of(layers), want_local)
    assert np.array_equal(remote_blocks, want_remote)
