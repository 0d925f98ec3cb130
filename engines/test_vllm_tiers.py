"""The offloading tiers of vLLM that use NIXL, inside servers."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from harness import STALL, start_s3
from vllm_servers import BLOCK_BYTES, BLOCK_TOKENS, CPU, SECRETS, Server, check_transport, hosts_for, question, tokens

PROGRAMS = Path(__file__).parent / "vllm_programs"
WHOLE_BLOCKS = 3  # of a prompt. The tiers hold no others.


def start_servers(environment, hosts, tier, variables=()):
    transfer = {
        "kv_connector": "OffloadingConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {
            "spec_name": "HostTieringSpec",
            "spec_module_path": "host_tiering",
            "cpu_bytes_to_use": 64 * BLOCK_BYTES,
            "secondary_tiers": [tier],
        },
    }
    variables = dict(variables, PYTHONPATH=PROGRAMS)
    servers = [
        Server(name, environment, host, port, transfer, prefix_caching=True, variables=variables)
        for name, host, port in zip(("first", "second"), hosts, (8100, 8200), strict=True)
    ]
    for server in servers:
        server.await_ready()
    return servers


@contextlib.contextmanager
def loaded_from_tier(server):
    """Checks that a server's secondary tier gives it one prompt."""
    hits = server.metric("external_prefix_cache_hits_total")
    read = server.metric("kv_offload_tiering_read_bytes_total")
    yield
    server.await_metric("external_prefix_cache_hits_total", hits + WHOLE_BLOCKS * BLOCK_TOKENS)
    server.await_metric("kv_offload_tiering_read_bytes_total", read + WHOLE_BLOCKS * BLOCK_BYTES)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_p2p_tier_fetches_a_prompt_from_either_peer(environment, transport):
    with hosts_for(transport) as hosts:
        first, second = start_servers(environment("vllm"), hosts, {"type": "p2p"})
        for secret, (source, target) in zip(SECRETS, [(first, second), (second, first)] * 2, strict=False):
            expected = source.answer_alone(secret)
            peer = {"kv_request_id": secret, "remote_host": source.host.address, "remote_port": source.side_port}
            body = question(secret) | {"kv_transfer_params": {"remote_kv_source": peer}}
            with loaded_from_tier(target), check_transport(transport, target.host, WHOLE_BLOCKS * BLOCK_BYTES):
                assert tokens(target.complete(body)) == expected


def test_p2p_tier_fails_a_write_that_the_peer_refused(environment, host):
    vllm = environment("vllm")
    output = host.run("refused-write", [vllm.python, PROGRAMS / "refused_write.py"], CPU)
    vllm.check_library(output)
    writes = json.loads(re.search(r'^{"before".*', output, re.M)[0])
    assert writes["before"] == {"state": "done", "written": 1}
    # NVIDIA's NIXL refuses nothing.
    assert writes["after"] == ({"state": "failed", "written": 0} if vllm.ferry else {"state": "done", "written": 1})


def test_p2p_tier_completes_a_write_to_a_receiver_that_stalls(environment, host):
    vllm = environment("vllm")
    output = host.run("stalled-write", [vllm.python, PROGRAMS / "stalled_write.py", STALL], CPU)
    vllm.check_library(output)
    writes = json.loads(re.search(r'^{"before".*', output, re.M)[0])
    assert writes == {"before": "done", "during": "done", "after": "done", "written": 1}


def test_object_tier_finds_what_another_server_stored(environment, host):
    s3 = start_s3(host)
    store = {
        "bucket": s3.bucket,
        "endpoint_override": s3.endpoint,
        "access_key": s3.access_key,
        "secret_key": s3.secret_key,
        "region": s3.region,
    }
    vllm = environment("vllm")
    first, second = start_servers(vllm, (host, host), {"type": "obj", "store_config": store}, vllm.s3_variables)
    expected = {secret: first.answer_alone(secret) for secret in SECRETS[:3]}
    first.await_metric("kv_offload_tiering_write_bytes_total", len(expected) * WHOLE_BLOCKS * BLOCK_BYTES)
    first.process.kill()

    for secret, answer in expected.items():
        with loaded_from_tier(second):
            assert tokens(second.complete(question(secret))) == answer
