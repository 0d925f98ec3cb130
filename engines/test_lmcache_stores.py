"""LMCache's NIXL storage backends, by themselves: the connector that puts them inside vLLM needs a GPU."""

import json
import random
from pathlib import Path

import pytest

from object_store import start_object_store

STORE = Path(__file__).parent / "lmcache_programs/store.py"
CHUNK_BYTES = 1 << 20


@pytest.fixture(params=["POSIX", "POSIX-direct", "OBJ"])
def run(request, environment, host, tmp_path):
    """Runs steps in a new process, and checks that the storage then holds some chunks."""
    lmcache = environment("lmcache")
    backend = request.param.removesuffix("-direct")
    config = {"nixl_backend": backend, "nixl_path": str(tmp_path), "use_direct_io": request.param != backend}
    variables = {}
    if backend == "OBJ":
        config["nixl_backend_params"], variables = start_object_store(lmcache, host)

    def run(options, steps, holds):
        before = host.received("lo")
        command = [lmcache.python, STORE, json.dumps(config | options), *steps.split()]
        lmcache.check_library(host.run("lmcache-store", command, variables))
        if backend == "OBJ":
            assert host.received("lo") - before > (steps.count("put") + steps.count("get")) * 4 * CHUNK_BYTES
        else:
            expected = {random.Random(number).randbytes(CHUNK_BYTES) for number in holds}
            right = {file.read_bytes() for file in tmp_path.iterdir()} == expected
            assert right, "the files do not hold the chunks"

    return run


def test_static_pool_gives_old_slots_to_new_chunks(run):
    run({"nixl_pool_size": 8}, "miss:0 put:0 get:0 put:4 get:4 put:8 miss:0 get:8 get:4", holds=range(4, 12))


def test_dynamic_store_is_found_by_a_second_start(run):
    run({"nixl_pool_size": 0}, "miss:0 put:0 get:0", holds=range(4))
    run({"nixl_pool_size": 0, "nixl_async_put": True}, "get:0 miss:4 put:4 get:4", holds=range(8))
