"""One vLLM server has been switched to Ferry, and the other has not."""

import re

import pytest

from harness import Environment, one_host
from vllm_servers import Server, question

pytestmark = pytest.mark.ferry_only


@pytest.fixture(scope="module")
def servers(environment, tmp_path_factory):
    transfer = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
    with one_host() as host:
        made = {
            "ferry": Server("ferry", environment("vllm"), host, 8100, transfer),
            "nixl": Server("nixl", Environment("vllm", tmp_path_factory.mktemp("nixl")), host, 8200, transfer),
        }
        for server in made.values():
            server.await_ready()
        yield made


@pytest.mark.parametrize(("prefill", "decoder"), [("nixl", "ferry"), ("ferry", "nixl")])
def test_the_decoder_says_that_the_two_differ(servers, prefill, decoder):
    prefill, decoder = servers[prefill], servers[decoder]
    body = question("tiger")
    reply = prefill.complete(body | {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}})
    earlier = len(decoder.process.log)

    body["kv_transfer_params"] = reply["kv_transfer_params"]
    assert decoder.host.request(decoder.port, "/v1/completions", body)[0] == 500
    assert re.search(r"Ferry.*both sides must run the same", decoder.process.log[earlier:])
    for server in prefill, decoder:
        server.answer_alone("apple")
