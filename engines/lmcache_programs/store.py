"""Uses LMCache's NIXL storage backend: store.py EXTRA_CONFIG STEP...

A step is put:N, get:N or miss:N, for the four chunks from N on.
"""

import asyncio
import json
import sys
import threading
import time

import chunks
from classes import CreateStorageBackends, LMCacheEngineConfig

config = LMCacheEngineConfig.from_defaults(
    chunk_size=chunks.TOKENS,
    local_cpu=False,
    max_local_cpu_size=16 * chunks.BYTES / 2**30,
    save_unfull_chunk=False,
    nixl_buffer_device="cpu",
    extra_config={"enable_nixl_storage": True, **json.loads(sys.argv[1])},
)
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
store = CreateStorageBackends(config, chunks.METADATA, loop)["NixlStorageBackend"]


def put(keys, numbers):
    sources = [chunks.allocate(store, number) for number in numbers]
    store.batched_submit_put_task(keys, sources)
    deadline = time.monotonic() + 60
    while any(map(store.exists_in_put_tasks, keys)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    for source in sources:
        source.raw_tensor.zero_()  # a later read may be given this page
        source.ref_count_down()


def get(keys, numbers):
    assert store.batched_contains([*keys, chunks.key(1000)]) == len(keys)
    chunks.check([store.get_blocking(keys[0]), *store.batched_get_blocking(keys[1:])], numbers)


def miss(keys, numbers):
    assert not any(map(store.contains, keys))
    assert store.get_blocking(keys[0]) is None


for step in sys.argv[2:]:
    action, first = step.split(":")
    numbers = range(int(first), int(first) + 4)
    globals()[action]([chunks.key(number) for number in numbers], numbers)
store.close()
