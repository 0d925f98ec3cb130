"""A prefill server that writes to a decoder through vLLM's MooncakeConnector."""

import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import SECRET
from vllm_servers import BLOCK_BYTES, MAX_RUNNING, SECRETS, Server, check_transport, hosts_for, question, tokens

BOOTSTRAP_PORT = 8998  # vLLM's default
PROMPT_BYTES = 4 * BLOCK_BYTES


class Pair:
    def __init__(self, environment, hosts, transport):
        self.environment, self.transport = environment, transport
        variables = SECRET if transport == "tcp" else {}
        self.prefill = self.launch(hosts[0], 8100, "kv_producer", variables)
        self.decoder = self.launch(hosts[1], 8200, "kv_consumer", variables)
        self.secrets = iter(SECRETS)  # none twice, so that what is left in the decoder's blocks cannot answer
        for server in self.prefill, self.decoder:
            server.await_ready()

    def launch(self, host, port, role, variables):
        transfer = {"kv_connector": "MooncakeConnector", "kv_role": role, "engine_id": role}
        flags = "--worker-extension-cls", "mooncake_cpu.Extension"
        return Server(role, self.environment, host, port, transfer, flags=flags, variables=variables, forked=True)

    def prefilled(self, secret):
        """Has the prefill server compute a prompt, and returns the request for a decoder."""
        body, transfer = question(secret), {"transfer_id": uuid.uuid4().hex}
        self.prefill.complete(body | {"max_tokens": 1, "kv_transfer_params": transfer | {"do_remote_decode": True}})
        transfer["remote_bootstrap_addr"] = f"http://{self.prefill.host.address}:{BOOTSTRAP_PORT}"
        return body | {"kv_transfer_params": transfer | {"do_remote_prefill": True, "remote_engine_id": "kv_producer"}}

    def check_requests(self, count):
        """Sends requests at once, and checks their answers and that the decoder was given each whole prompt."""
        secrets = list(itertools.islice(self.secrets, count))
        hits = self.decoder.metric("external_prefix_cache_hits_total")
        with ThreadPoolExecutor(count) as clients:
            expected = list(clients.map(self.prefill.answer_alone, secrets))
            with check_transport(self.transport, self.decoder.host, count * PROMPT_BYTES):
                replies = list(clients.map(lambda secret: self.decoder.complete(self.prefilled(secret)), secrets))
        assert list(map(tokens, replies)) == expected
        given = sum(reply["usage"]["prompt_tokens"] for reply in replies)
        self.decoder.await_metric("external_prefix_cache_hits_total", hits + given)


@pytest.fixture(scope="module")
def pair(request, environment):
    with hosts_for(request.param) as hosts:
        yield Pair(environment("vllm", "Mooncake"), hosts, request.param)


@pytest.mark.parametrize("pair", ["tcp", "shm"], indirect=True)
def test_requests_in_turn_and_at_once(pair):
    for count in 1, MAX_RUNNING:
        pair.check_requests(count)
    pair.prefill.await_metric("mooncake_bytes_transferred_sum", (1 + MAX_RUNNING) * PROMPT_BYTES)
    pair.prefill.await_metric("kv_cache_usage_perc", 0)
    assert pair.prefill.metric("mooncake_num_failed_transfers_total") == 0


@pytest.mark.parametrize("pair", ["tcp"], indirect=True)
def test_the_decoder_is_restarted(pair):
    pair.check_requests(1)
    pair.decoder.process.kill()
    pair.decoder.launch()
    pair.decoder.await_ready()
    pair.check_requests(1)


@pytest.mark.ferry_only
@pytest.mark.parametrize("pair", ["tcp"], indirect=True)
def test_a_decoder_on_another_host_with_no_secret_is_told_so(pair):
    outsider = pair.launch(pair.decoder.host, 8300, "kv_consumer", {})
    outsider.await_ready()
    assert "set FERRY_SECRET" in outsider.process.log
    status, _ = outsider.host.request(outsider.port, "/v1/completions", pair.prefilled(next(pair.secrets)))
    assert status == 500
    assert "FERRY_SECRET" in pair.prefill.process.log
    outsider.process.kill()
