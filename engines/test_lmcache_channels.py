"""LMCache's transfer channels, between two processes."""

from pathlib import Path

import pytest

from harness import SECRET
from vllm_servers import check_transport, hosts_for

CHANNELS = Path(__file__).parent / "lmcache_programs/channels.py"


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize(("library", "moved"), [("NIXL", 30 << 20), ("Mooncake", 6 << 20)])
def test_every_channel_moves_chunks(environment, library, moved, transport):
    lmcache = environment("lmcache", library)
    variables = {"NIXL": {"UCX_TLS": "tcp,self"}, "Mooncake": SECRET}[library] if transport == "tcp" else {}
    with hosts_for(transport) as (first, second), check_transport(transport, second, moved):
        program, addresses = (lmcache.python, CHANNELS, library), (first.address, second.address)
        source = first.start("source", [*program, "source", *addresses], variables)
        output = second.run("destination", [*program, "destination", *addresses], variables)
    assert f"moved {moved}\n" in output
    lmcache.check_library(output)
    lmcache.check_library(source.log)
