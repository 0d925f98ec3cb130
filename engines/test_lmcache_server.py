"""vLLM with an `lmcache server` whose second tier is one of NIXL's stores."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from harness import MODEL, commands_in, wait_until
from object_store import start_object_store
from vllm_servers import BLOCK_TOKENS, SECRETS, Server, question, tokens

HTTP_PORT = 8080  # its default
WHOLE_CHUNKS = 3  # of a prompt. LMCache holds no others.


@pytest.fixture(autouse=True)
def _short_model_path():
    """Offline, vLLM names a model by its path in the cache, which is too long for the names of LMCache's files."""
    link = Path(os.environ["TMPDIR"], MODEL)  # servers start in that directory
    link.parent.mkdir(exist_ok=True)
    repository = Path(os.environ["HF_HOME"], "hub", f"models--{MODEL.replace('/', '--')}")
    link.symlink_to(repository / "snapshots" / (repository / "refs/main").read_text())
    yield
    link.unlink()


@pytest.mark.parametrize(
    ("store", "backend"), [("the guide's", "POSIX"), ("nixl_store", "OBJ"), ("nixl_store_dynamic", "POSIX")]
)
def test_vllm_loads_a_prompt_from_the_store(environment, host, tmp_path, store, backend):
    lmcache = environment("lmcache")
    _, cache_command, vllm_command = map(shlex.split, commands_in("lmcache.md").replace(" &", "").splitlines())
    parameters, variables = {"file_path": str(tmp_path), "use_direct_io": "false", "max_capacity_gb": "1"}, {}
    if backend == "OBJ":
        parameters, variables = start_object_store(lmcache, host)
    if store != "the guide's":
        adapter = {"type": store, "backend": backend, "backend_params": parameters, "pool_size": 256}
        cache_command[-1] = json.dumps(adapter)
    smaller = "--chunk-size", BLOCK_TOKENS, "--l1-size-gb", 0.125, "--l1-align-bytes", 128 << 10
    command = [*cache_command, *smaller, "--supported-transfer-mode", "auto"]
    cache = host.start("lmcache", command, lmcache.variables | variables, cwd=tmp_path)
    vllm = Server("vllm", lmcache, host, 8100, json.loads(vllm_command[-1]))
    host.await_http(cache, HTTP_PORT, "/healthcheck")
    lmcache.check_library(cache.log)
    host.await_http(vllm.process, vllm.port)

    def await_chunks(name, count):
        def counted():
            text = host.request(HTTP_PORT, "/metrics")[1]
            return sum(map(float, re.findall(rf"^lmcache_mp_{name}\w*_total\S* (\S+)$", text, re.M))) == count

        wait_until(f"LMCache's {name} is {count}", counted, cache, timeout=30)

    expected = {secret: vllm.answer_alone(secret) for secret in SECRETS[:3]}
    chunks = len(expected) * WHOLE_CHUNKS
    await_chunks("l2_store_completed_objects", chunks)
    host.json(HTTP_PORT, "/cache/clear", {})

    for secret, answer in expected.items():
        assert tokens(vllm.complete(question(secret))) == answer
    vllm.await_metric("external_prefix_cache_hits_total", chunks * BLOCK_TOKENS)
    await_chunks("l2_prefetch_load_completed", chunks)
