"""Rings, with the header's code on this thread in the place of a kernel."""

import ctypes
import gc
from ctypes import c_uint64

import pytest

import ferry

OK, RANGE, REVOKED, CLOSED, BAD_HANDLE = 0, 3, 7, 2, 13
PATIENCE = 60 * 10**9


@pytest.fixture
def kernel(cc, root, tmp_path):
    source, built = root / "kernel/testdata/threads.c", tmp_path / "threads.so"
    cc("-shared", "-fPIC", "-I", root / "cmd/libferry", "-o", built, source)
    library = ctypes.CDLL(built)
    return lambda name, ring, *arguments: getattr(library, name)(*map(c_uint64, (ring.pointer, *arguments)))


def test_puts_and_requests_raise_a_signal(agent, other, peer, kernel):
    pool = other.alloc(8)
    with other.share(pool.all(), ferry.WRITE) as share, ferry.Ring(agent, None) as ring, ferry.Ring(other, None) as far:
        awaited = far.new_signal("filled", other.next_event(timeout=60).peer)
        raised = ring.open_signal(peer, "filled", timeout=60)
        local, remote = agent.register(b"abcdefgh"), peer.open(share.name)
        request = ring.add(agent.prepare(remote.range(0, 4), local.range(0, 4)), notify=b"sent")
        src, dst = ring.add(local), ring.add(remote)
        del local, remote
        gc.collect()
        kernel("start", ring, request, raised)
        kernel("put", ring, dst, 4, src, 4, 4, raised)
        assert kernel("await_signal", far, awaited, 2, PATIENCE) == OK
        assert (pool.view(), other.next_notification(timeout=60).data) == (b"abcdefgh", b"sent")
        ring.check()

        assert kernel("await", ring, kernel("put", ring, dst, 5, src, 0, 4, raised), PATIENCE) == RANGE
        assert kernel("await_signal", far, awaited, 3, PATIENCE) == REVOKED
        with pytest.raises(ferry.RangeError, match="4 bytes at offset 5"):
            ring.check()
        ring.remove(request)
        assert kernel("await", ring, kernel("start", ring, request, 0), PATIENCE) == BAD_HANDLE
        ring.stop()
        assert kernel("await", ring, kernel("put", ring, dst, 0, src, 0, 4, 0), PATIENCE) == CLOSED


def test_bad_arguments(agent, peer):
    with pytest.raises(ferry.LimitError, match="slots"):
        ferry.Ring(agent, None, slots=1 << 20)
    with ferry.Ring(agent, None) as ring:
        with pytest.raises(TypeError, match="not List"):
            ring.add(agent.alloc(8).all())
        with pytest.raises(ferry.InvalidError, match="only a request"):
            ring.add(agent.alloc(8), notify=b"")
        with pytest.raises(ferry.TimeoutError):
            ring.open_signal(peer, "never", timeout=0.01)
    with pytest.raises(ferry.ClosedError):
        _ = ring.pointer
