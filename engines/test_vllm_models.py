"""Each kind of KV cache, and each way in which a prefill server and a decoder can differ, on tiny models."""

import pytest

from vllm_pairs import FERRY, KINDS, NIXL, start_pair
from vllm_servers import BLOCK_TOKENS, check_transport, tokens

CONNECTORS = *NIXL, *FERRY
GQA_BLOCK_BYTES = BLOCK_TOKENS * 2 * 2 * 2 * 64 * 4  # layers, K and V, heads, their size, float32
TOKEN_MAJOR = "--worker-cls", "token_major.Worker"


def blocks(length):
    return -(-length // BLOCK_TOKENS)


@pytest.mark.parametrize("kind", KINDS)
def test_one_wrong_block_changes_the_answer(environment, kind):
    """The other tests rely on this. NixlConnector reads whichever blocks a request names."""
    with start_pair(environment("vllm"), "NixlConnector", kind=kind) as pair:
        questions = (question for question in pair.questions if len(question.prompt) == 128)
        strangers = pair.prefilled(next(questions))["kv_transfer_params"]["remote_block_ids"]
        for group, wrong in enumerate(strangers):
            for position, block in enumerate(wrong):
                if len(wrong) == 3 and position == 0:
                    continue  # vLLM sends a sliding window's two blocks, and one before them to spare
                question = next(questions)
                request = pair.prefilled(question)
                request["kv_transfer_params"]["remote_block_ids"][group][position] = block
                assert tokens(pair.decoder.complete(request)) != question.answer, f"block {position} of group {group}"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("connector", CONNECTORS)
def test_kinds_of_model(environment, connector, kind):
    with start_pair(environment("vllm"), connector, kind=kind) as pair:
        pair.check_requests(1)
        pair.check_requests(12)


@pytest.mark.parametrize("tp", [(1, 2), (2, 1), (2, 2)], ids=lambda tp: f"{tp[0]}to{tp[1]}")
@pytest.mark.parametrize("kind", ["gqa", "mla", "hybrid", "mamba"])
@pytest.mark.parametrize("connector", FERRY)
def test_tensor_parallelism(environment, connector, kind, tp):
    with start_pair(environment("vllm"), connector, "tcp", kind=kind, tp=tp) as pair:
        pair.check_requests(1)
        pair.check_requests(12)


@pytest.mark.parametrize("tp", [(1, 2), (2, 1)], ids=lambda tp: f"{tp[0]}to{tp[1]}")
@pytest.mark.parametrize("connector", NIXL)
def test_tensor_parallelism_on_the_drop_in(environment, connector, tp):
    with start_pair(environment("vllm"), connector, tp=tp) as pair:
        pair.check_requests(12)


@pytest.mark.parametrize("connector", [NIXL[0], FERRY[0]])
def test_the_decoder_has_larger_blocks(environment, connector):
    with start_pair(environment("vllm"), connector, block_tokens=(32, 64), flags=TOKEN_MAJOR) as pair:
        pair.check_requests(12)


@pytest.mark.ferry_only
@pytest.mark.parametrize(
    ("connector", "block_tokens", "flags", "message"),
    [
        ("FerryConnector", (64, 32), TOKEN_MAJOR, "block size 32 is not divisible by remote block size 64"),
        ("FerryConnector", (32, 64), (), "cannot join blocks that are packed for a CPU"),  # NIXL's answers wrongly
        ("FerryPushConnector", (64, 32), TOKEN_MAJOR, "must be equal with FerryPushConnector"),
        ("FerryPushConnector", (32, 64), TOKEN_MAJOR, "must be equal with FerryPushConnector"),
    ],
    ids=["pull-64to32", "pull-32to64-packed", "push-64to32", "push-32to64"],
)
def test_block_sizes_that_vllm_cannot_convert_are_refused(environment, connector, block_tokens, flags, message):
    with start_pair(environment("vllm"), connector, block_tokens=block_tokens, flags=flags, lease=2) as pair:
        assert pair.attempt(pair.prefilled(next(pair.questions))) is None
        assert message in pair.errors()
        pair.await_free_blocks()


@pytest.mark.parametrize("connector", [NIXL[1], FERRY[1]])
def test_a_pipeline_pushes(environment, connector):
    with start_pair(environment("vllm"), connector, pp=(2, 1), flags=("--worker-cls", "warmed_up.Worker")) as pair:
        pair.check_requests(12)


def check_tokens_loaded(pair, question, count):
    before = pair.loaded()
    assert pair.ask(question) == question.answer
    pair.await_free_blocks()  # with a lease of an hour, this shows that the prefill server was told
    assert pair.loaded() - before == count


@pytest.mark.parametrize("kind", ["gqa", "hybrid"])
@pytest.mark.parametrize("connector", CONNECTORS)
def test_the_decoder_has_part_of_a_prompt(environment, connector, kind):
    with start_pair(environment("vllm"), connector, kind=kind, prefix_caching=(True, True), lease=3600) as pair:
        for length, cached in (150, 0), (150, 64), (128, 96), (129, 128):
            question = next(question for question in pair.questions if len(question.prompt) == length)
            pair.decoder.complete({"prompt": [*question.prompt[:cached], 0], "max_tokens": 1})
            check_tokens_loaded(pair, question, length - cached)
        assert not any(pair.failures().values())


@pytest.mark.parametrize("connector", [NIXL[0], *FERRY])
def test_the_decoder_has_all_of_a_prompt(environment, connector):
    """vLLM never takes a prompt's last token from its cache. So it loads nothing only with Mamba, which omits that.

    On a CPU vLLM cannot compute a Mamba prompt with prefix caching on, so the decoder fills its cache by a load.
    """
    lease = 6 if "Push" in connector else 3600  # a decoder that needs no push says nothing
    with start_pair(environment("vllm"), connector, kind="mamba", prefix_caching=(False, True), lease=lease) as pair:
        question = next(question for question in pair.questions if len(question.prompt) == 129)
        check_tokens_loaded(pair, question, 128)
        check_tokens_loaded(pair, question, 0)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("connector", CONNECTORS)
def test_metrics(environment, connector, transport):
    with start_pair(environment("vllm"), connector, transport) as pair:
        questions = [next(pair.questions) for _ in range(8)]
        size = sum(blocks(len(question.prompt)) for question in questions) * GQA_BLOCK_BYTES
        with check_transport(transport, pair.decoder.host, size):
            for question in questions:
                assert pair.ask(question) == question.answer

        pair.initiator.await_metric("nixl_bytes_transferred_sum", size)
        for histogram in "bytes_transferred", "num_descriptors", "xfer_time_seconds", "post_time_seconds":
            assert pair.initiator.metric(f"nixl_{histogram}_count") == len(questions)
            assert pair.initiator.metric(f"nixl_{histogram}_sum") > 0
        assert not any(pair.failures().values())
