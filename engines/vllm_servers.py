"""vLLM servers on a CPU, and questions whose answers depend on the KV cache that they are given."""

import contextlib
import functools
import json
import re
import uuid
from pathlib import Path

from harness import MODEL, ForkServer, one_host, two_hosts, wait_until

PROGRAMS = Path(__file__).parent / "vllm_programs"
CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    # The worker runs in the engine's process, as it does on one GPU.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}
BLOCK_TOKENS = 32
TOKEN_BYTES = 30 * 2 * 3 * 64 * 4  # layers, K and V, heads, their size, float32
BLOCK_BYTES = BLOCK_TOKENS * TOKEN_BYTES
MAX_RUNNING = 4
FENCED = re.compile(r"Ferry \S+ shares the KV blocks of each request on their own")
FAILURES = "nixl_num_failed_transfers_total", "nixl_num_failed_notifications_total", "nixl_num_kv_expired_reqs_total"

SECRETS = (
    *("castle", "silver", "tiger", "apple", "river", "candle", "planet", "violin", "garden"),
    *("rocket", "pepper", "island", "marble", "falcon", "window", "forest", "copper", "lemon"),
)
FILLER = (
    "The ferry leaves the harbour at seven each morning and comes back before dark. On the way it passes two "
    "lighthouses and a long beach. The crew sells tea and bread to the passengers, who sit on wooden benches and "
    "watch the birds. When the wind is strong the crossing takes an hour longer, and nobody goes up on deck. "
    "In summer there is a second boat, which carries bicycles and the post."
)


def question(secret):
    """Only the first of this prompt's four blocks holds the answer."""
    return {
        "model": MODEL,
        "prompt": f'The password is "{secret}". Remember it. {FILLER} As I said at the start, the password is "',
        "max_tokens": 6,
        "temperature": 0,
        "return_token_ids": True,
        "request_id": uuid.uuid4().hex,  # a router gives the same one to both servers
    }


def tokens(reply):
    return reply["choices"][0]["token_ids"]


def metric(host, port, name, label=""):
    """Adds up the samples of one of vLLM's metrics."""
    text = host.request(port, "/metrics")[1]
    assert re.search(rf"^# TYPE vllm:{name.removesuffix('_sum').removesuffix('_count')} ", text, re.M), (
        f"vLLM has no metric {name}"
    )
    return sum(float(value) for value in re.findall(rf"^vllm:{name}{{.*{label}.*}} (\S+)$", text, re.M))


@contextlib.contextmanager
def hosts_for(transport):
    """Gives two servers one host for "shm", and two for "tcp"."""
    if transport == "tcp":
        with two_hosts() as hosts:
            yield hosts
    else:
        with one_host() as host:
            yield host, host


@contextlib.contextmanager
def check_transport(transport, receiver, size):
    """Checks by the kernel's counters that size bytes reach a host through its network, or else without it."""
    interface = "eth0" if transport == "tcp" else "lo"
    before = receiver.received(interface)
    yield
    received = receiver.received(interface) - before
    assert received >= size if transport == "tcp" else received < size / 2


@functools.cache
def fork_server(environment):
    return ForkServer(environment, PROGRAMS / "fork_server.py", CPU)


class Server:
    """A `vllm serve` that has been launched. It ends when its host is closed.

    A forked one starts in a few seconds, but its variables come too late for the loader and for vLLM's imports.
    The flags come last, and so override the others.
    """

    def __init__(
        self,
        name,
        environment,
        host,
        port,
        transfer,
        *,
        model=MODEL,
        flags=(),
        prefix_caching=False,
        variables=(),
        forked=False,
    ):
        self.name, self.environment, self.host, self.port = name, environment, host, port
        self.side_port = port + 1
        self._fenced = '"Ferry' in json.dumps(transfer)
        self._start = functools.partial(fork_server(environment).start, host) if forked else host.start
        self._command = [
            *("vllm", "serve", model, "--host", "127.0.0.1", "--port", port, "--enforce-eager", "--dtype", "float32"),
            *("--max-model-len", 2048, "--max-num-seqs", MAX_RUNNING, "--block-size", BLOCK_TOKENS),
            *("--kv-cache-memory-bytes", 256 * BLOCK_BYTES, "--kv-transfer-config", json.dumps(transfer)),
            "--disable-uvicorn-access-log",
            "--enable-prefix-caching" if prefix_caching else "--no-enable-prefix-caching",
            *flags,
        ]
        self._variables = environment.variables | CPU | dict(variables) | {"VLLM_HOST_IP": host.address}
        for channel in "NIXL", "P2P":
            self._variables[f"VLLM_{channel}_SIDE_CHANNEL_HOST"] = host.address
            self._variables[f"VLLM_{channel}_SIDE_CHANNEL_PORT"] = self.side_port
        if host.address != "127.0.0.1":
            # NVIDIA's NIXL would see that the two hosts are one machine. Ferry ignores this.
            self._variables["UCX_TLS"] = "tcp,self"
        self.launch()

    def launch(self):
        self.process = self._start(self.name, self._command, self._variables)

    def await_ready(self):
        self.host.await_http(self.process, self.port)
        if self._fenced:
            assert FENCED.search(self.process.log), "it did not run on Ferry's connector"
        else:
            self.environment.check_library(self.process.log)

    def complete(self, body):
        return self.host.json(self.port, "/v1/completions", body)

    def send(self, body):
        """Does not wait for the reply. Closing the result aborts the request."""
        return self.host.send(self.port, "/v1/completions", body)

    def metric(self, name, label=""):
        return metric(self.host, self.port, name, label)

    def await_metric(self, name, value, label=""):
        wait_until(f"{self.name}'s {name} is {value}", lambda: self.metric(name, label) == value, self.process)

    def answer_alone(self, secret):
        """Returns the tokens of an answer that this server has computed with no transfer."""
        before = self.metric("external_prefix_cache_hits_total")
        reply = self.complete(question(secret))
        assert self.metric("external_prefix_cache_hits_total") == before
        assert reply["choices"][0]["text"].startswith(secret)
        assert 3 * BLOCK_TOKENS < reply["usage"]["prompt_tokens"] <= 4 * BLOCK_TOKENS
        return tokens(reply)
