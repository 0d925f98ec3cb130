import contextlib
import itertools

import pytest

from .kit import Peer


@pytest.fixture(autouse=True)
def _no_rdma(monkeypatch):
    monkeypatch.setenv("MC_FORCE_TCP", "1")


@pytest.fixture
def spawn(tmp_path):
    """spawn(content) starts a Peer."""
    numbers = itertools.count()
    with contextlib.ExitStack() as peers:

        def start(content):
            peer = Peer(tmp_path / str(next(numbers)), content)
            peers.callback(peer.kill)
            return peer

        yield start
