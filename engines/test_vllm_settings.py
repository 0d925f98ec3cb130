"""Ferry's connectors with vLLM's other settings, and with the requests and peers that users may bring."""

import json

import pytest

from harness import one_host
from vllm_pairs import FERRY, Pair, for_prefill, start_pair
from vllm_servers import tokens

pytestmark = pytest.mark.ferry_only

HOST_BUFFER = "--worker-cls", "host_buffer.Worker"


@pytest.mark.parametrize("connector", FERRY)
def test_request_ids(environment, connector):
    with start_pair(environment("vllm"), connector, lease=3600) as pair:
        # Several requests have each ID at once, and reach the decoder in another order.
        for request_id in "same", "a,b:1 HB:c/announced", "é" * 2000, "ends-like-vllms-0123abcd":
            questions = [next(pair.questions) for _ in range(3)]
            requests = [pair.prefilled(question, request_id=request_id) for question in questions]
            for question, request in reversed(list(zip(questions, requests, strict=True))):
                assert pair.attempt(request) == question.answer, request_id
        pair.await_free_blocks()
        assert not any(pair.failures().values())


@pytest.mark.parametrize("connector", FERRY)
def test_a_request_that_reaches_the_decoder_twice(environment, connector):
    """A router retries, and by then the blocks are another request's."""
    with start_pair(environment("vllm"), connector, blocks=32) as pair:
        question = next(pair.questions)
        request = pair.prefilled(question)
        assert pair.attempt(request) == question.answer
        pair.check_requests(12)
        assert pair.attempt(request) is None
        pair.check_requests(1)


@pytest.mark.parametrize("connector", FERRY)
def test_parameters_that_a_client_has_mangled(environment, connector):
    def mangled(changes):
        question = next(pair.questions)
        request = pair.prefilled(question)
        parameters = request["kv_transfer_params"] | changes
        request["kv_transfer_params"] = {key: value for key, value in parameters.items() if value is not ...}
        return {tuple(question.answer): "right", (): "failed"}[tuple(pair.attempt(request) or ())]

    with start_pair(environment("vllm"), connector, lease=3) as pair:
        # The first handshake asks for a rank that the prefill server does not have.
        assert mangled({"pp_size": 2}) == "failed"
        assert mangled({}) == "right"
        pair.initiator.await_metric("nixl_bytes_transferred_count", 1)
        for key in "remote_engine_id", "remote_request_id", "remote_host", "remote_port", "tp_size":
            for value in None, [1], ...:
                assert mangled({key: value}) == "right", (key, value)
        assert "are not valid: Object missing required field `remote_host`" in pair.decoder.process.log
        for blocks in ..., [], [0, 1], [["a"]], 7:
            assert mangled({"remote_block_ids": blocks}) == "right", blocks
        assert mangled({"do_remote_prefill": False, "do_remote_decode": True}) == "right"
        if not pair.pushes:
            for blocks in [[]], [[0], [1]], [[-1] * 32], [[1 << 62] * 32]:
                assert mangled({"remote_block_ids": blocks}) == "failed", blocks
        pair.await_free_blocks()


def test_several_prompts_or_samples_in_a_request(environment):
    """vLLM gives each of them the parameters of the first."""
    with start_pair(environment("vllm"), "FerryConnector", lease=3, prefix_caching=(False, True)) as pair:
        questions = [question for question in pair.questions if len(question.prompt) == 129][:3]
        request = pair.prefilled(questions[0], prompt=[question.prompt for question in questions[:2]])
        request["prompt"].reverse()
        choices = pair.decoder.complete(request)["choices"]
        assert [choice["token_ids"] for choice in choices] == [questions[1].answer, questions[0].answer]

        # One sample loads the blocks, and the others find them in the prefix cache.
        hits = pair.decoder.metric("prefix_cache_hits_total")
        choices = pair.decoder.complete(pair.prefilled(questions[2]) | {"n": 3, "temperature": 1, "top_k": 1})[
            "choices"
        ]
        assert [choice["token_ids"] for choice in choices] == [questions[2].answer] * 3
        pair.decoder.await_metric("prefix_cache_hits_total", hits + 2 * 128)
        pair.decoder.await_metric("nixl_bytes_transferred_count", 2)


@pytest.mark.parametrize("kind", ["gqa", "hybrid"])
@pytest.mark.parametrize("connector", FERRY)
def test_a_host_buffer(environment, connector, kind):
    """Blocks are filled in two steps, and a hybrid model's groups of layers have the same memory on the device."""
    flags = *HOST_BUFFER, "--max-num-batched-tokens", 40
    with start_pair(environment("vllm"), connector, kind=kind, flags=flags) as pair:
        pair.check_requests(12)


def test_a_host_buffer_is_refused_for_mamba(environment):
    with one_host() as host:
        pair = Pair(environment("vllm"), (host, host), "FerryConnector", kind="mamba", flags=HOST_BUFFER)
        assert pair.prefill.process.wait() == 1
        assert 'Mamba layers cannot have "kv_buffer_device": "cpu"' in pair.errors()


@pytest.mark.parametrize("connector", FERRY)
def test_inside_multi_connector(environment, connector, tmp_path):
    other = {"kv_connector": "ExampleConnector", "kv_connector_extra_config": {"shared_storage_path": str(tmp_path)}}
    connectors = [entry | {"kv_role": "kv_both"} for entry in ({"kv_connector": connector}, other)]
    with start_pair(environment("vllm"), "MultiConnector", extra={"connectors": connectors}) as pair:
        pair.check_requests(12)


@pytest.mark.parametrize(
    ("prefill", "decoder", "message"),
    [
        ("NixlConnector", "FerryConnector", "both must have the same kv_connector"),
        ("FerryConnector", "NixlConnector", "both must have the same kv_connector"),
        ("NixlPushConnector", "FerryPushConnector", "both must have the same kv_connector"),
        ("FerryConnector", "FerryPushConnector", "incompatible configurations"),
    ],
    ids=["nixl-ferry", "ferry-nixl", "nixl-ferry-push", "pull-push"],
)
def test_servers_with_different_connectors_say_so(environment, prefill, decoder, message):
    with start_pair(environment("vllm"), prefill, decoder_connector=decoder, lease=2) as pair:
        assert pair.attempt(pair.prefilled(next(pair.questions))) is None
        assert message in pair.errors()
        pair.await_free_blocks()


@pytest.mark.parametrize(
    ("late", "flags"), [(False, ()), (True, ()), (False, HOST_BUFFER)], ids=["in-time", "late", "host-buffer"]
)
def test_the_next_turn_reads_the_decoders_blocks(environment, late, flags):
    extra = {"bidirectional_kv_xfer": True, "decoder_kv_blocks_ttl": 6 if late else 3600}
    with start_pair(environment("vllm"), "FerryConnector", policy="recompute", extra=extra, flags=flags) as pair:
        question = next(pair.questions)
        first = pair.decoder.complete(pair.prefilled(question, max_tokens=4))
        assert tokens(first) == question.answer[:4]
        if late:
            pair.await_free_blocks()
            for _ in range(40):
                pair.decoder.complete(next(pair.questions).request())

        # vLLM declines a late read by itself if it knows when the blocks expire, but a router may not pass that on.
        turn = for_prefill(question.request() | {"prompt": question.prompt + question.answer[:5]})
        turn["kv_transfer_params"] = first["kv_transfer_params"] | {"remote_blocks_expiry_time": None}
        second = pair.prefill.complete(turn)
        assert tokens(second) == question.answer[5:6]
        pair.prefill.await_metric("nixl_num_failed_transfers_total" if late else "nixl_bytes_transferred_count", 1)
        assert (
            pair.attempt(turn | {"max_tokens": 3, "kv_transfer_params": second["kv_transfer_params"]})
            == question.answer[5:]
        )


@pytest.mark.parametrize("connector", FERRY)
def test_speculative_decoding(environment, connector):
    speculation = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 2}
    with start_pair(environment("vllm"), connector, flags=["--speculative-config", json.dumps(speculation)]) as pair:
        pair.check_requests(12)
        assert pair.decoder.metric("spec_decode_num_draft_tokens_total") > 0


def test_sleep(environment):
    def nap(server):
        for path in "/sleep", "/wake_up":
            status, text = server.host.request(server.port, path, {})
            assert status == 200, text

    options = {"flags": ["--worker-cls", "sleeping.Worker"], "variables": {"VLLM_SERVER_DEV_MODE": 1}}
    with start_pair(environment("vllm"), "FerryConnector", lease=6, **options) as pair:
        pair.check_requests(4)
        for server in pair.servers:
            nap(server)
            pair.check_requests(4)
        request = pair.prefilled(next(pair.questions))
        nap(pair.prefill)
        assert pair.attempt(request) is None
        pair.await_free_blocks()
