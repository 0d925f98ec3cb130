"""A prefill server and a decoder, with vLLM's NIXL connectors and with Ferry's, on each transport."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from vllm_servers import (
    BLOCK_BYTES,
    FAILURES,
    MAX_RUNNING,
    SECRETS,
    Server,
    check_transport,
    hosts_for,
    question,
    tokens,
)

CONNECTORS = {
    "nixl-pull": "NixlConnector",
    "ferry-pull": "FerryConnector",
    "ferry-push": "FerryPushConnector",
    "nixl-push": "NixlPushConnector",
}
FAILED = "nixl_num_failed_transfers_total"
PROMPT_BYTES = 4 * BLOCK_BYTES

answers = {}  # by secret, computed once for all pairs


class Pair:
    def __init__(self, environment, hosts, mode, transport):
        def server(name, host, port, role):
            transfer = {"kv_connector": CONNECTORS[mode], "kv_role": role, "kv_load_failure_policy": "recompute"}
            return Server(name, environment, host, port, transfer, forked=True)

        self.mode, self.transport = mode, transport
        self.prefill = server("prefill", hosts[0], 8100, "kv_producer")
        self.decoder = server("decoder", hosts[1], 8200, "kv_consumer")
        self.servers = self.prefill, self.decoder
        self.initiator = self.decoder if mode.endswith("pull") else self.prefill
        # No pair is asked for a secret twice, so that what is left in the decoder's blocks cannot answer.
        self.secrets = iter(SECRETS)
        self.stranded = 0  # the fraction of the decoder's blocks that wait for a dead server's push

    def answer_alone(self, secret):
        if secret not in answers:
            answers[secret] = self.prefill.answer_alone(secret)
        return answers[secret]

    def prefilled(self, secret):
        """Has the prefill server compute a prompt, and returns the request for the decoder."""
        body = question(secret)
        reply = self.prefill.complete(body | {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}})
        return body | {"kv_transfer_params": reply["kv_transfer_params"]}

    def failures(self):
        return {(server.name, name): server.metric(name) for server in self.servers for name in FAILURES}

    def await_free_blocks(self):
        self.prefill.await_metric("kv_cache_usage_perc", 0)
        self.decoder.await_metric("kv_cache_usage_perc", self.stranded)

    def check_requests(self, count):
        """Sends requests at once, and checks their answers and that the decoder was given each whole prompt."""
        secrets = [next(self.secrets) for _ in range(count)]
        with ThreadPoolExecutor(count) as clients:
            expected = list(clients.map(self.answer_alone, secrets))
        failures = self.failures()
        hits = self.decoder.metric("external_prefix_cache_hits_total")
        moved = self.initiator.metric("nixl_bytes_transferred_sum")

        with (
            check_transport(self.transport, self.decoder.host, count * PROMPT_BYTES),
            ThreadPoolExecutor(count) as clients,
        ):
            replies = list(clients.map(lambda secret: self.decoder.complete(self.prefilled(secret)), secrets))

        assert [tokens(reply) for reply in replies] == expected
        prompts = sum(reply["usage"]["prompt_tokens"] for reply in replies)
        self.decoder.await_metric("external_prefix_cache_hits_total", hits + prompts)
        self.initiator.await_metric("nixl_bytes_transferred_sum", moved + count * PROMPT_BYTES)
        self.await_free_blocks()
        assert self.failures() == failures


def pairs(modes):
    return [
        pytest.param(f"{mode}-{transport}", marks=[pytest.mark.ferry_only] * mode.startswith("ferry"))
        for mode in modes
        for transport in ("shm", "tcp")
    ]


@pytest.fixture(scope="module", params=pairs(CONNECTORS))
def pair(request, environment):
    mode, _, transport = request.param.rpartition("-")
    with hosts_for(transport) as hosts:
        made = Pair(environment("vllm"), hosts, mode, transport)
        for server in made.servers:
            server.await_ready()
        yield made


def test_one_request(pair):
    pair.check_requests(1)


def test_concurrent_requests(pair):
    pair.check_requests(2 * MAX_RUNNING)


def test_aborts_give_the_blocks_back(pair):
    # The client leaves the decoder at once, or about when the blocks move, or during the answer.
    for delay in 0, 0.01, 0.03, 0.1, 1:
        with contextlib.closing(pair.decoder.send(pair.prefilled("unread") | {"max_tokens": 1500, "ignore_eos": True})):
            time.sleep(delay)
    # It leaves the prefill server.
    body = question("unread") | {"max_tokens": 1500, "ignore_eos": True}
    with contextlib.closing(pair.prefill.send(body | {"kv_transfer_params": {"do_remote_decode": True}})):
        pair.prefill.await_metric("num_requests_running", 1)

    pair.await_free_blocks()
    pair.check_requests(1)


@pytest.mark.parametrize("pair", pairs(["nixl-pull", "ferry-pull", "ferry-push"]), indirect=True)
def test_the_prefill_server_stalls_while_idle(pair):
    pair.check_requests(1)  # so that the two are connected
    with pair.prefill.process.stalled():
        pass
    pair.check_requests(1)


def test_the_prefill_server_is_killed_and_restarted(pair):
    pair.check_requests(1)  # so that the two are connected
    secret = next(pair.secrets)
    expected, orphan = pair.answer_alone(secret), pair.prefilled(secret)
    failed = pair.decoder.metric(FAILED)
    pair.prefill.process.kill()

    try:
        if pair.mode != "nixl-push":
            assert tokens(pair.decoder.complete(orphan)) == expected
            # vLLM counts a heartbeat that fails as a failed transfer too.
            wait_until("the failure is counted", lambda: pair.decoder.metric(FAILED) > failed)
        else:
            # On NIXL too, vLLM never fails this request or frees its blocks, in case a write is still on its way.
            with contextlib.closing(pair.decoder.send(orphan)):
                pair.decoder.await_metric("num_requests_waiting", 1)
                pair.stranded = pair.decoder.metric("kv_cache_usage_perc")
    finally:
        pair.prefill.launch()
        pair.prefill.await_ready()
    pair.check_requests(1)


def test_the_decoder_is_killed_and_restarted(pair):
    pair.check_requests(1)
    pair.prefilled("unread")
    with contextlib.closing(pair.decoder.send(pair.prefilled("unread") | {"max_tokens": 1500, "ignore_eos": True})):
        pair.decoder.await_metric("num_requests_running", 1)
        pair.decoder.process.kill()

    pair.stranded = 0
    pair.decoder.launch()
    pair.decoder.await_ready()
    pair.await_free_blocks()
    pair.check_requests(1)
