"""LMCache's NIXL transfer channels, between two processes."""

from pathlib import Path

import pytest

from vllm_servers import check_transport, hosts_for

CHANNELS = Path(__file__).parent / "lmcache_programs/channels.py"
MOVED = 30 << 20


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_every_channel_moves_chunks(environment, transport):
    lmcache = environment("lmcache")
    variables = {"UCX_TLS": "tcp,self"} if transport == "tcp" else {}
    with hosts_for(transport) as (first, second), check_transport(transport, second, MOVED):
        addresses = first.address, second.address
        source = first.start("source", [lmcache.python, CHANNELS, "source", *addresses], variables)
        output = second.run("destination", [lmcache.python, CHANNELS, "destination", *addresses], variables)
    assert f"moved {MOVED}\n" in output
    lmcache.check_library(output)
    lmcache.check_library(source.log)
