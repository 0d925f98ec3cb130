"""SGLang's prefill and decode servers. The decoder never computes a prompt, so a right answer needs the transfer."""

import contextlib
import functools
import itertools

import pytest

from harness import MODEL, SECRET, one_host, wait_until
from sglang_servers import DISAGGREGATION_FLAGS, PROGRAMS, Server, generation, reply, secrets
from vllm_servers import TOKEN_BYTES, check_transport, hosts_for

CONCURRENT = 8
rooms = itertools.count(1)


def start(environment, host, mode, tp=1):
    backend, variables = ("nixl", {}) if environment.library == "NIXL" else ("mooncake_tcp", SECRET)
    flags = [
        *("--disaggregation-mode", mode, "--disaggregation-transfer-backend", backend, *DISAGGREGATION_FLAGS),
        *("--chunked-prefill-size", 64),  # so that a prompt takes two transfers
    ]
    return Server(f"sglang-{mode}", environment, host, flags, variables, tp)


class Request:
    """A new question. As SGLang's router does, a test sends it to both servers, which meet in its room."""

    def __init__(self, prefill, decode, tokens=8):
        self.prefill, self.decode = prefill, decode
        self.secret = next(secrets)
        room = next(rooms)
        self.body = generation(self.secret, tokens) | {
            "rid": f"request-{room}",
            "bootstrap_host": prefill.host.address,
            "bootstrap_port": prefill.bootstrap_port,
            "bootstrap_room": room,
        }
        self.connections = {}

    def send(self, *servers):
        for server in servers or (self.prefill, self.decode):
            self.connections[server] = server.send(self.body)
        return self

    def reply(self, server):
        return reply(self.connections[server])

    def abort(self, server):
        assert server.host.request(server.port, "/abort_request", {"rid": self.body["rid"]})[0] == 200


@pytest.fixture(scope="module")
def alone(environment):
    """Gives a request's answer from a model that does all the work itself."""
    with one_host() as host:
        command = [environment("sglang").python, PROGRAMS / "transformers_server.py", MODEL, 8000]
        process = host.start("transformers", command)

        @functools.cache
        def answer(request):
            host.await_http(process, 8000)
            return host.json(8000, "/", request.body)

        yield answer


@pytest.fixture(scope="module")
def servers(request, environment):
    """NIXL's API runs on both transports, and Mooncake's between hosts. The guide's test has that on one host."""
    library, transport = ("Mooncake", "tcp") if request.param == "mooncake" else ("NIXL", request.param)
    with hosts_for(transport) as hosts:
        sglang = environment("sglang", library)
        yield start(sglang, hosts[0], "prefill"), start(sglang, hosts[1], "decode")


@pytest.fixture
def pair(servers, alone):
    """A prefill server and a decoder, which tests share. Any that an earlier test left dead is started again."""
    for server in servers:
        if not server.process.running:
            server.launch()
    for server in servers:
        server.await_ready()
    return servers


on_nixl = pytest.mark.parametrize("servers", ["shm", "tcp"], indirect=True)
on_all = pytest.mark.parametrize("servers", ["shm", "tcp", "mooncake"], indirect=True)


def check(answer, request, alone):
    assert answer, "the request failed"
    assert answer["text"] == alone(request)["text"]
    assert answer["text"].startswith(request.secret)


def serve(prefill, decode, alone, count):
    """Sends requests at once, and checks their answers and the way that their KV took."""
    transport = "shm" if prefill.host is decode.host else "tcp"
    requests = [Request(prefill, decode) for _ in range(count)]
    size = sum(alone(request)["prompt_tokens"] for request in requests) * TOKEN_BYTES
    sent = prefill.metric("kv_transfer_total_mb_sum")
    # The ranks of one server send far more than that to each other through loopback.
    with check_transport(transport, decode.host, size) if prefill.tp == decode.tp == 1 else contextlib.nullcontext():
        for request in requests:
            request.send()
        for request in requests:
            check(request.reply(decode), request, alone)
            assert request.reply(prefill)
    total = pytest.approx(sent + size / 2**20, abs=0.01)
    wait_until("every rank has counted the KV", lambda: prefill.metric("kv_transfer_total_mb_sum") == total, timeout=30)


def await_waiting(decode, count):
    """Waits until the decoder has told the prefill server where to write the KV of some requests."""
    wait_until("the decoder waits", lambda: decode.load()["decode_transfer_queue_reqs"] == count, decode.process)


def await_empty(*servers):
    for server in servers:
        wait_until("the KV cache is empty", lambda s=server: s.load()["num_used_tokens"] == 0, server.process)


@pytest.mark.parametrize("servers", [pytest.param("shm", marks=pytest.mark.plain), "tcp", "mooncake"], indirect=True)
def test_one_request(pair, alone):
    for _ in range(2):  # the first one also connects the servers
        serve(*pair, alone, 1)


@on_all
def test_concurrent_requests(pair, alone):
    serve(*pair, alone, CONCURRENT)


@on_all
def test_aborts(pair, alone):
    prefill, decode = pair

    # The decoder gives up before anything has been written.
    early = Request(*pair).send(decode)
    await_waiting(decode, 1)
    early.abort(decode)
    assert not early.reply(decode)

    # Others are aborted after none, one and both of their chunks. The request that follows may be given their pages.
    for chunks in range(3):
        doomed = Request(*pair, tokens=500)
        doomed.body["sampling_params"]["ignore_eos"] = True
        doomed.send(decode)
        await_waiting(decode, 1)
        batches = prefill.process.log.count("Prefill batch") + chunks
        doomed.send(prefill)
        wait_until("the chunks are computed", lambda n=batches: prefill.process.log.count("Prefill batch") >= n)
        doomed.abort(decode)
        survivor = Request(*pair).send()
        assert not doomed.reply(decode)
        doomed.reply(prefill)
        check(survivor.reply(decode), survivor, alone)
        assert survivor.reply(prefill)

    await_empty(*pair)
    serve(*pair, alone, 2)


@on_all
def test_decoder_stalls(pair, alone):
    prefill, decode = pair
    serve(*pair, alone, 1)  # so that the two are connected
    request = Request(*pair).send(decode)
    await_waiting(decode, 1)
    with decode.process.stalled():
        batches = prefill.process.log.count("Prefill batch")
        request.send(prefill)
        wait_until("a chunk is on its way", lambda: prefill.process.log.count("Prefill batch") > batches)
    check(request.reply(decode), request, alone)
    assert request.reply(prefill)
    serve(*pair, alone, 1)


@on_nixl
def test_prefill_server_stalls(pair, alone):
    prefill, decode = pair
    serve(*pair, alone, 1)
    request = Request(*pair).send(decode)
    await_waiting(decode, 1)
    with prefill.process.stalled():
        request.send(prefill)
    # The decoder gives this request up once two of its own health checks have failed, on NIXL too. It loses no other.
    if answer := request.reply(decode):
        check(answer, request, alone)
    request.reply(prefill)
    await_empty(*pair)
    serve(*pair, alone, 1)


def kill_under_load(victim, prefill, decode):
    """Returns the requests that were under way, and one that only the decoder has been sent."""
    *sent, unsent = [Request(prefill, decode).send(decode) for _ in range(5)]
    await_waiting(decode, 5)
    for request in sent:
        request.send(prefill)
    assert sent[0].reply(prefill)
    victim.process.kill()
    return sent, unsent


@on_nixl
def test_prefill_server_is_killed(pair, alone):
    prefill, decode = pair
    sent, unsent = kill_under_load(prefill, *pair)
    for request in sent:
        if answer := request.reply(decode):
            check(answer, request, alone)
    assert not unsent.reply(decode)

    prefill.launch()
    prefill.await_ready()
    await_empty(decode)
    serve(*pair, alone, 2)


@on_all
def test_decoder_is_killed(pair, alone):
    prefill, decode = pair
    sent, unsent = kill_under_load(decode, *pair)
    for request in sent[1:]:
        request.reply(prefill)  # it may succeed or fail, but must end
    assert not unsent.send(prefill).reply(prefill), "a write to a dead decoder succeeded"

    decode.launch()
    decode.await_ready()
    await_empty(prefill)
    serve(*pair, alone, 2)


# The servers are in the same order as for the other tests, since pytest shares a fixture by its place in the list.
@pytest.mark.parametrize(
    ("servers", "wide"),
    [("shm", "prefill"), ("tcp", "decode"), ("mooncake", "decode")],
    indirect=["servers"],
    scope="module",
)
def test_unequal_tp(pair, alone, wide):
    """The model has three KV heads, so each rank of the wide server holds one."""
    prefill, decode = pair
    server = start(prefill.environment, (prefill if wide == "prefill" else decode).host, wide, tp=3)
    try:
        server.await_ready()
        serve(*((server, decode) if wide == "prefill" else (prefill, server)), alone, 2)
    finally:
        server.process.kill()
