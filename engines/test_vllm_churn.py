"""A thousand requests on short leases and a small pool, with aborts, and with both servers frozen and killed."""

import contextlib

import pytest

from vllm_churn import LEASE, POOL_BLOCKS, ROUND_REQUESTS, ROUNDS, Churn
from vllm_pairs import MAX_TOKENS, start_pair

REQUESTS = ROUNDS * ROUND_REQUESTS
LINK_RATE = 8_000_000  # bytes a second. A request then takes 35 ms, so that faults and aborts find transfers under way.


@contextlib.contextmanager
def start_churn(request, environment, connector, transport, kind="gqa", **options):
    # Mamba's states take blocks of their own.
    options |= {"questions": REQUESTS, "lease": LEASE, "blocks": POOL_BLOCKS * (1 if kind == "gqa" else 2)}
    with start_pair(environment("vllm"), connector, transport, kind=kind, **options) as pair:
        if transport == "tcp":
            pair.prefill.host.limit_rate(LINK_RATE)
        churn = Churn(pair, f"{request.config.option.seed} {request.node.name}")
        try:
            yield churn
        finally:
            print(dict(churn.outcomes), dict(churn.counters))


def rounds(churn):
    """Each server is killed twice. The last round kills neither, so that none can lose a held block by dying."""
    for victim in (*churn.pair.servers * 2, None):
        churn.run_round(victim)
        yield


@pytest.mark.ferry_only
@pytest.mark.parametrize(
    ("connector", "transport", "policy", "kind", "tp"),
    [
        ("FerryConnector", "tcp", "recompute", "gqa", (1, 1)),
        ("FerryConnector", "shm", "fail", "mamba", (2, 1)),
        ("FerryPushConnector", "tcp", "fail", "gqa", (1, 1)),
        ("FerryPushConnector", "shm", "recompute", "mamba", (1, 2)),
    ],
    ids=lambda value: "{}to{}".format(*value) if isinstance(value, tuple) else None,
)
def test_each_answer_is_right_or_an_error(request, environment, connector, transport, policy, kind, tp):
    with start_churn(request, environment, connector, transport, policy=policy, kind=kind, tp=tp) as churn:
        for _ in rounds(churn):
            assert not churn.outcomes["wrong"]
            assert not churn.outcomes["hung"]
            churn.pair.await_free_blocks()

        for server in churn.pair.servers:
            if kind == "gqa":  # this needs every block of the pool, whatever the gauge says
                server.complete({"prompt": [0] * (MAX_TOKENS - 1), "max_tokens": 1})
            churn.count(server)
        assert churn.outcomes.total() == REQUESTS
        assert bool(churn.outcomes["failed"]) == (policy == "fail")
        # The test has shown nothing unless blocks moved, leases ran out, and decoders found that they had.
        assert churn.outcomes["right"] > REQUESTS / 3
        assert churn.counters["bytes_transferred_count"] > REQUESTS / 3
        assert churn.counters["num_kv_expired_reqs_total"] > 20
        assert churn.counters["num_failed_transfers_total"] > 10


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_nixl_connector_gives_wrong_answers(request, environment, transport):
    with start_churn(request, environment, "NixlConnector", transport, policy="recompute") as churn:
        assert any(churn.outcomes["wrong"] for _ in rounds(churn))
