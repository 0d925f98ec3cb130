"""These tests run on Ferry, and again on NVIDIA's wheel, which shows that they describe NIXL.

A test of something that Ferry does otherwise is marked with its row of docs/guides/from-nixl.md, and must fail on NIXL.
It is not run there if NIXL could crash, hang or pass by luck.
"""

import os
import sys
from pathlib import Path

import pytest

from .kit import ON_NIXL, Pair

sys.path.append(str(Path(__file__).parents[1]))  # which the processes that tests start inherit

MANUAL = Path(__file__).parents[3] / "docs" / "guides" / "from-nixl.md"


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    manual = MANUAL.read_text()
    for item in items:
        for mark in item.iter_markers("differs"):
            (row,) = mark.args
            if f"\n| {row} |" not in manual:
                raise pytest.UsageError(f"{item.nodeid}: docs/guides/from-nixl.md has no row {row!r}")
            if ON_NIXL and not mark.kwargs.get("asserts_both"):
                item.add_marker(pytest.mark.xfail(reason=row, strict=True, run=mark.kwargs.get("run_on_nixl", True)))
        if ON_NIXL and item.get_closest_marker("internals"):
            item.add_marker(pytest.mark.skip(reason="it looks inside Ferry"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(exitstatus: int):
    yield
    if ON_NIXL:  # which sometimes crashes as Python shuts down
        sys.stdout.flush()
        os._exit(exitstatus)


@pytest.fixture(autouse=True, scope="module")
def only_loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRY_LISTEN", "127.0.0.1:0")
        patch.setenv("FERRY_TRANSPORT", "shm,tcp")
        patch.setenv("UCX_TLS", "tcp")
        patch.setenv("UCX_NET_DEVICES", "lo")
        yield


@pytest.fixture(params=["tcp"] if ON_NIXL else ["shm", "tcp"])
def transport(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("FERRY_TRANSPORT", request.param)


@pytest.fixture
def pair() -> Pair:
    return Pair()
