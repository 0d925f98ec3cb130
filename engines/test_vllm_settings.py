"""Ferry's connectors with vLLM's other settings, and with the requests and peers that users may bring."""

import pytest

from vllm_pairs import FERRY, for_prefill, start_pair
from vllm_servers import tokens

pytestmark = pytest.mark.ferry_only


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


@pytest.mark.parametrize("late", [False, True], ids=["in-time", "late"])
def test_the_next_turn_reads_the_decoders_blocks(environment, late):
    extra = {"bidirectional_kv_xfer": True, "decoder_kv_blocks_ttl": 6 if late else 3600}
    with start_pair(environment("vllm"), "FerryConnector", policy="recompute", extra=extra) as pair:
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
