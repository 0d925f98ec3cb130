"""A decoder that comes late, early or not at all. It must never be given the blocks of another request."""

import contextlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from vllm_pairs import FERRY, KINDS, MAX_TOKENS, NIXL, for_prefill, in_advance, start_pair
from vllm_servers import tokens

LEASE = 6
FAST = 10**9  # bytes a second


def come_late(pair):
    """Lets a request's lease run out, serves 40 other prompts, and then sends the request to the decoder.

    It returns the right answer and the decoder's.
    """
    question = next(pair.questions)
    request = pair.prefilled(question)
    pair.prefill.await_metric("nixl_num_kv_expired_reqs_total", 1)
    pair.await_free_blocks()
    for _ in range(10):
        pair.check_requests(4)
    return question.answer, pair.attempt(request)


def test_nixl_connector_gives_a_late_decoder_wrong_blocks(environment):
    with start_pair(environment("vllm"), "NixlConnector", lease=LEASE) as pair:
        right, given = come_late(pair)
        assert given not in (right, None)


@pytest.mark.ferry_only
@pytest.mark.parametrize(
    ("connector", "kind"),
    [
        pytest.param(connector, kind, marks=[pytest.mark.plain] * (kind == "gqa" and connector == "FerryConnector"))
        for connector in ("FerryConnector", "FerryPushConnector")
        for kind in KINDS
    ],
)
def test_a_late_decoder_recomputes(environment, connector, kind):
    with start_pair(environment("vllm"), connector, kind=kind, lease=LEASE, policy="recompute") as pair:
        right, given = come_late(pair)
        assert given == right
        pair.decoder.await_metric("nixl_num_failed_transfers_total", 1)
        pair.check_requests(1)


@pytest.mark.parametrize("kind", ["gqa", "hybrid"])
@pytest.mark.parametrize("connector", FERRY)
def test_a_late_decoder_fails(environment, connector, kind):
    with start_pair(environment("vllm"), connector, kind=kind, lease=LEASE, policy="fail") as pair:
        _, given = come_late(pair)
        assert given is None
        pair.decoder.await_metric("nixl_num_failed_transfers_total", 1)
        pair.check_requests(1)


@pytest.mark.parametrize("connector", [NIXL[1], FERRY[1]])
def test_an_early_decoder_waits(environment, connector):
    """A router for push knows the prefill server, and so sends a request to both servers at once."""
    with start_pair(environment("vllm"), connector) as pair, ThreadPoolExecutor(1) as client:
        first = pair.prefilled(next(pair.questions))
        pair.decoder.complete(first)

        question = next(pair.questions)
        request = question.request()
        reply = client.submit(pair.decoder.complete, in_advance(request, first["kv_transfer_params"]))
        pair.decoder.await_metric("num_requests_waiting", 1)
        pair.prefill.complete(for_prefill(request))
        assert tokens(reply.result()) == question.answer
        pair.await_free_blocks()
        assert not any(pair.failures().values())


@pytest.mark.parametrize("connector", [NIXL[0], *FERRY])
def test_a_request_that_the_decoder_rejects_gives_its_blocks_back(environment, connector):
    # A decoder that is pushed to says nothing before it has blocks, so there the lease must end.
    with start_pair(environment("vllm"), connector, lease=LEASE if "Push" in connector else 3600) as pair:
        pair.check_requests(1)  # so that the two are connected
        request = pair.prefilled(next(pair.questions)) | {"max_tokens": 2 * MAX_TOKENS}
        assert pair.decoder.host.request(pair.decoder.port, "/v1/completions", request)[0] == 400
        pair.await_free_blocks()
        pair.check_requests(1)


@contextlib.contextmanager
def half_way(pair, question):
    """Slows the link down, and gives the connection of a request whose blocks have begun to arrive."""
    pair.check_requests(1)  # so that the two are connected
    pair.prefill.host.limit_rate(50_000)
    request, before = pair.prefilled(question), pair.decoder.host.received("eth0")
    with contextlib.closing(pair.decoder.send(request)) as decoding:
        wait_until("blocks arrive", lambda: pair.decoder.host.received("eth0") > before + 40_000)
        yield decoding


@pytest.mark.parametrize("connector", FERRY)
def test_a_decoder_that_is_frozen_half_way_holds_no_block(environment, connector):
    with start_pair(environment("vllm"), connector, "tcp", lease=LEASE, policy="recompute", blocks=32) as pair:
        question = next(pair.questions)
        with half_way(pair, question) as decoding:
            with pair.decoder.process.stalled(0):
                pair.prefill.await_metric("kv_cache_usage_perc", 0)
                for other in itertools.islice(pair.questions, 40):
                    assert tokens(pair.prefill.complete(other.request())) == other.answer
                pair.prefill.host.limit_rate(FAST)
            assert tokens(json.load(decoding.getresponse())) == question.answer
        pair.await_free_blocks()


@pytest.mark.parametrize("connector", FERRY)
def test_an_aborted_request_takes_no_late_byte(environment, connector):
    with start_pair(
        environment("vllm"), connector, "tcp", lease=LEASE, blocks=32, prefix_caching=(False, True)
    ) as pair:
        with half_way(pair, next(pair.questions)):
            pair.decoder.await_metric("num_requests_waiting", 1)
        pair.decoder.await_metric("kv_cache_usage_perc", 0)

        # These fill the decoder's prefix cache, where a late byte would stay to spoil their second answers.
        others = [question for question in pair.questions if len(question.prompt) == 129][:7]
        for other in others:
            pair.decoder.complete(other.request())
        pair.prefill.host.limit_rate(FAST)
        pair.await_free_blocks()
        hits = pair.decoder.metric("prefix_cache_hits_total")
        assert [tokens(pair.decoder.complete(other.request())) for other in others] == [q.answer for q in others]
        pair.decoder.await_metric("prefix_cache_hits_total", hits + 128 * len(others))
