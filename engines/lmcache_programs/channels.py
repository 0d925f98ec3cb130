"""Moves chunks over each of LMCache's channels: channels.py NIXL|Mooncake source|destination SOURCE DESTINATION

The destination checks them, and prints how many bytes it was given. The source runs until it is killed.
"""

import asyncio
import sys
import threading
import time
from types import SimpleNamespace

import chunks
import torch
import zmq
from classes import CreateStorageBackends, CreateTransferChannel, LMCacheEngineConfig
from lmcache.v1.distributed.internal_api import L1MemoryDesc
from lmcache.v1.distributed.transfer_channel import create_transfer_channel_context
from lmcache.v1.memory_allocators.paged_tensor_memory_allocator import PagedTensorMemoryAllocator

library, role, source_host, destination_host = sys.argv[1:]
is_source = role == "source"
NUMBERS = [5, 0, 7, 2, 3, 6]  # of the source's 8 chunks
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()


def new_pool():
    """The source's holds chunk N in page N."""
    memory = torch.zeros(8 * chunks.BYTES, dtype=torch.uint8)
    pool = PagedTensorMemoryAllocator(memory, chunks.METADATA.get_shapes(), chunks.METADATA.get_dtypes())
    if is_source:
        memory[:] = torch.cat([chunks.content(number) for number in range(8)])
    return pool


def peer_read(port, asynchronous):
    """The channel of the P2P backend."""
    pool, url = new_pool(), f"{source_host}:{port}"
    channel = CreateTransferChannel(
        *("nixl", asynchronous, "both", pool.buffer_ptr, pool.buffer_size, pool.align_bytes, 0),
        peer_init_url=url if is_source else None,
        device="cpu",
        backends=["UCX"],
        event_loop=loop,
    )
    if not is_source:
        targets = [chunks.allocate(pool) for _ in NUMBERS]
        request = {"sender_id": "source", "remote_indexes": NUMBERS}
        if asynchronous:
            for step in (
                channel.async_lazy_init_peer_connection(role, "source", url),
                channel.async_batched_read(targets, request),
            ):
                asyncio.run_coroutine_threadsafe(step, loop).result(120)
        else:
            channel.lazy_init_peer_connection(role, "source", url)
            channel.batched_read(targets, request)
        chunks.check(targets, NUMBERS)
    return pool, channel


def server_read(port, kind):
    """The channel between `lmcache server` processes, whose lists on NIXL have a descriptor for every 4 KiB."""
    pool = new_pool()
    url = f"{source_host}:{port}" if is_source else f"{destination_host}:{port + 1}"
    context = create_transfer_channel_context(kind, L1MemoryDesc(pool.buffer_ptr, pool.buffer_size, 4096), url, url)
    if not is_source:
        targets = [chunks.allocate(pool) for _ in NUMBERS]
        local, remote = (
            context.get_transfer_channel_address([(page * chunks.BYTES, chunks.BYTES) for page in pages])
            for pages in ([target.meta.address for target in targets], NUMBERS)
        )
        client = context.get_transfer_channel_client(f"{source_host}:{port}")
        task, deadline = client.submit_read(local, remote), time.monotonic() + 120
        while not (result := client.query_read_status(task)).finished:
            assert time.monotonic() < deadline
        assert result.succeeded_mask == [True] * len(NUMBERS)
        chunks.check(targets, NUMBERS)
        context.close()
    return pool, context


def prefill_write(port, mode):
    """The backend for prefill and decode. The destination also plays the proxy, which is told when all has arrived."""
    config = LMCacheEngineConfig.from_defaults(
        chunk_size=chunks.TOKENS,
        local_cpu=False,
        enable_pd=True,
        transfer_channel="nixl",
        nixl_backends=["UCX"],
        pd_backend_mode=mode,
        pd_role="sender" if is_source else "receiver",
        pd_buffer_size=8 * chunks.BYTES,
        pd_buffer_device="cpu",
        pd_proxy_host=destination_host,
        pd_proxy_port=port + 2,
    )
    if not is_source:
        config.pd_peer_host, config.pd_peer_init_port, config.pd_peer_alloc_port = destination_host, [port], [port + 1]
    backend = CreateStorageBackends(config, chunks.METADATA, loop)["PDBackend"]
    keys = [chunks.key(number) for number in NUMBERS]
    if is_source:
        request = SimpleNamespace(  # a DisaggSpec, whose module would import all of vLLM
            req_id=mode,
            receiver_host=destination_host,
            receiver_init_port=[port],
            receiver_alloc_port=[port + 1],
            is_last_prefill=True,
            total_chunks=len(keys),
        )
        backend.batched_submit_put_task(keys, [chunks.allocate(backend, number) for number in NUMBERS], request)
    else:
        with zmq.Context() as context, context.socket(zmq.PULL) as proxy:
            proxy.bind(f"tcp://{destination_host}:{port + 2}")
            assert proxy.poll(120_000), "the proxy was not told"
        chunks.check(map(backend.get_blocking, keys), NUMBERS)
    return backend


if library == "Mooncake":
    channels = [server_read(7020, "mooncake_te")]
else:
    channels = [
        peer_read(7000, asynchronous=False),
        peer_read(7010, asynchronous=True),
        server_read(7020, "nixl"),
        prefill_write(7030, "sync"),
        prefill_write(7040, "async"),
    ]
if is_source:
    threading.Event().wait()
print("moved", len(channels) * len(NUMBERS) * chunks.BYTES)
