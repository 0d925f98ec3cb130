"""SGLang's HiCache inside a server, with NIXL's storage as its third tier."""

import itertools
import json

import pytest

from harness import wait_until
from object_store import start_object_store
from sglang_servers import Server, generation, reply, secrets

PAGE_TOKENS = 16


@pytest.mark.parametrize("plugin", ["posix", "obj"])
def test_second_start_finds_the_pages(environment, host, tmp_path, plugin):
    sglang = environment("sglang")
    parameters, variables = start_object_store(sglang, host) if plugin == "obj" else ({}, {})
    config = {
        "plugin": {plugin: {"active": True, **parameters}},
        "prefetch_threshold": PAGE_TOKENS,
        "l3_cleaner_enabled": False,  # it would delete the pages from a disk that is nearly full
    }
    flags = [
        *("--enable-hierarchical-cache", "--hicache-storage-backend", "nixl", "--page-size", PAGE_TOKENS),
        *("--hicache-io-backend", "direct", "--hicache-mem-layout", "page_first_direct"),
        *("--hicache-write-policy", "write_through", "--hicache-storage-prefetch-policy", "wait_complete"),
        *("--hicache-storage-backend-extra-config", json.dumps(config)),
    ]
    variables["SGLANG_HICACHE_NIXL_BACKEND_STORAGE_DIR"] = tmp_path
    server = Server("sglang-hicache", sglang, host, flags, variables)
    asked = list(itertools.islice(secrets, 3))

    def ask():
        server.await_ready()
        return [reply(connection) for connection in [server.send(generation(secret)) for secret in asked]]

    computed = ask()
    # The server computes a prompt's last token itself, and stores only whole pages.
    reusable = [(answer["meta_info"]["prompt_tokens"] - 1) // PAGE_TOKENS * PAGE_TOKENS for answer in computed]
    wait_until("the pages are stored", lambda: server.metric("backuped_tokens_total") >= sum(reusable), server.process)
    server.process.kill()
    server.launch()

    for secret, first, second, tokens in zip(asked, computed, ask(), reusable, strict=True):
        assert first["meta_info"]["cached_tokens"] == 0
        assert second["meta_info"]["cached_tokens_details"]["storage"] == tokens
        assert second["output_ids"] == first["output_ids"]
        assert second["text"].startswith(secret)
