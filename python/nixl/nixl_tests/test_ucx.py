"""The back end UCX loads that library only if FERRY_TRANSPORT says so."""

import os
from pathlib import Path

import pytest

from .kit import python

COPY = """
    import sys
    sys.path.append({tests!r})
    from nixl_tests.kit import Pair, collect, run

    pair = Pair()
    run(pair.agent, pair.read(b"done"))
    assert (pair.here == pair.there).all() and collect(pair.owner, 1) == {{"agent": [b"done"]}}
    print("libucp" in open("/proc/self/maps").read())
"""


@pytest.mark.internals
@pytest.mark.skipif(not os.environ.get("FERRY_TEST_UCX"), reason="needs UCX: run it under .ci/ucx")
@pytest.mark.parametrize("transports", ["", "ucx"])
def test_ucx_is_used_only_when_asked_for(
    transports: str, monkeypatch: pytest.MonkeyPatch, capfd: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setenv("FERRY_TRANSPORT", transports)
    asked = transports == "ucx"
    assert python(COPY.format(tests=str(Path(__file__).parents[1]))).endswith(f"\n{asked}\n")
    assert ("UCX_TLS" in capfd.readouterr().err) != asked  # the warning that it is ignored
