import gc
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferry


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_scattered_blocks_go_both_ways(transport, other):
    theirs, ours = bytearray(random.randbytes(1 << 20)), bytearray(1 << 20)
    order = random.sample(range(256), 256)
    wanted = b"".join(theirs[i * 4096 :][:4096] for i in order)
    with (
        ferry.Agent("here", settings={"FERRY_TRANSPORT": transport}) as agent,
        other.share(other.register(theirs).all(), ferry.READ | ferry.WRITE, name="pool"),
    ):
        peer = agent.connect(other.ticket)
        local, remote = agent.register(ours), peer.open("pool")
        request = agent.prepare(local.all(), remote.blocks(4096).pick(order))
        request.start(notify=b"read\0").wait()
        assert ours == wanted
        assert request.stats[:2] == (transport, 1 << 20)
        assert request.stats.duration > 0
        agent.copy(remote.all(), local.all(), notify=b"")
        assert theirs == wanted
        assert (peer.name, peer.path, peer.fallback) == ("there", transport, None)
        assert [(n.peer.name, n.data) for n in other.notifications()] == [("here", b"read\0"), ("here", b"")]


def content(agent, pieces):
    out = agent.alloc(pieces.size)
    agent.copy(out.all(), pieces)
    return bytes(out.view())


def test_lists_choose_the_right_bytes(agent):
    region = agent.register(b"0123456789")
    pairs = region.blocks(2)
    for pieces, count, wanted in [
        (region.range(3, 4), 1, b"3456"),
        (region.blocks(4), 3, b"0123456789"),
        (region.strided(1, 2, 3, 3), 3, b"124578"),
        (region.ranges([(0, 1), (2, 1), (4, 1), (5, 1), (1, 1), (7, 3), (7, 3)]), 7, b"02451789789"),
        (region.ranges([]), 0, b""),
        (pairs.pick([4, 0, 4]), 3, b"890189"),
        (pairs.pick(b"\1\2"), 2, b"2345"),
        (pairs[1:3], 2, b"2345"),
        (pairs[3:1], 0, b""),
        (pairs[-1], 1, b"89"),
        (pairs[::-2], 3, b"894501"),
        (pairs[4] + pairs[0], 2, b"8901"),
        (ferry.concat(pairs), 5, b"0123456789"),
    ]:
        assert (len(pieces), content(agent, pieces)) == (count, wanted)


def test_arrays_of_numbers_are_passed_whole(agent, np, torch):
    class Whole(np.ndarray):
        def __iter__(self):
            raise AssertionError("Python has gone through the array")

    region = agent.register(b"0123456789")
    for dtype in ("int32", "int64", "uint64", ">i8"):
        indices = np.array([3, 9, 1, 9], dtype).view(Whole)
        assert content(agent, region.blocks(1).pick(indices[::2])) == b"31"
        assert content(agent, region.ranges(np.array([[8, 0], [2, 1]], dtype).T.view(Whole))) == b"890"
    assert content(agent, region.blocks(1).pick(torch.tensor([5, 2], dtype=torch.int32))) == b"52"
    assert len(region.blocks(1).pick(np.array([]))) == len(region.ranges(np.zeros((0, 2), int))) == 0
    with pytest.raises(TypeError, match="integers, not bool"):
        region.blocks(1).pick(np.array([True]))
    with pytest.raises(ferry.InvalidError, match="shape"):
        region.ranges(np.zeros((2, 3), int))


def test_bad_arguments_name_their_cause(agent):
    region = agent.alloc(8)
    for kind, phrase, attempt in [
        (ferry.RangeError, "9 bytes at offset 0", lambda: region.range(0, 9)),
        (ferry.RangeError, "index -1, at position 1", lambda: region.blocks(1).pick([0, -1])),
        (ferry.RangeError, "64 bits", lambda: region.blocks((1 << 64) + 1)),
        (ferry.RangeError, "64 bits", lambda: region.blocks(1).pick([1 << 64])),
        (ferry.RangeError, "dst holds 8 bytes", lambda: agent.copy(region.all(), region.range(0, 1))),
        (ferry.RangeError, "not positive", lambda: agent.share(region.all(), ferry.READ, ttl=0)),
        (ferry.RangeError, "-1 bytes", lambda: agent.alloc(-1)),
        (ferry.InvalidError, "rows of 2", lambda: region.ranges([(1, 2, 3), (4,)])),
        (ferry.InvalidError, "zero byte", lambda: agent.connect("a\0b")),
        (ferry.InvalidError, "no setting", lambda: ferry.Agent("a", settings={"FERRY_LISTN": "1"})),
        (ferry.InvalidError, "FERRY_LISTEN", lambda: ferry.Agent("a", settings={"FERRY_LISTEN": "1"})),
        (ferry.InvalidError, "not a file", region.sync),
        (ferry.InvalidError, "GPU memory", lambda: region.stream(0)),
        (IndexError, "8 pieces has no piece 8", lambda: region.blocks(1)[8]),
        (TypeError, "use pick", lambda: region.blocks(1)[[0, 2]]),
        (TypeError, "region.all", lambda: agent.copy(region, region)),
        (TypeError, "one process", lambda: pickle.dumps(region)),
    ]:
        with pytest.raises(kind, match=phrase):
            attempt()


def test_each_kind_of_failure_has_its_exception(agent, other, peer):
    local = agent.alloc(8).all()
    share = other.share(other.alloc(8).all(), ferry.READ, name="s")
    remote = peer.open("s").all()
    with pytest.raises(ferry.ExistsError):
        other.share(other.alloc(8).all(), ferry.READ, name="s")
    with pytest.raises(ferry.NotFoundError):
        peer.open("t")
    with pytest.raises(ferry.DeniedError):
        agent.copy(remote, local)
    with pytest.raises(ferry.LimitError):
        peer.notify(bytes((4 << 20) + 1))
    assert not share.wait_closed(0)
    share.renew(0.001)
    assert share.wait_closed(30)
    with pytest.raises(ferry.RevokedError):
        agent.copy(local, remote)
    assert peer.error is None
    other.close()
    assert peer.wait_closed(30)
    assert isinstance(peer.error, ferry.PeerLostError)
    with pytest.raises(ferry.PeerLostError):
        agent.copy(local, remote)
    with pytest.raises(ferry.ClosedError, match="the agent has been closed"):
        other.alloc(1)


def test_there_is_one_object_for_each_peer(agent, other, peer):
    assert agent.peers() == [peer]
    assert agent.connect(other.ticket) is peer
    peer.notify(b"ping")
    other.next_notification(30).peer.notify(b"pong")
    gc.collect()  # which must not disconnect
    assert agent.next_notification(30) == (peer, b"pong")
    peer.close()
    assert isinstance(peer.error, ferry.ClosedError)
    assert agent.connect(other.ticket) is not peer


def test_events_tell_of_a_copy_that_will_never_notify(agent, other, peer, stuck):
    joined = other.next_event(30)
    assert (joined.kind, joined.peer.name, joined.error) == (ferry.EventKind.PEER_JOINED, "here", None)
    stuck.cancel()
    failed = other.next_event(30)
    assert (failed.kind, failed.notify) == (ferry.EventKind.COPY_FAILED, bytes(1024))
    assert failed.share
    agent.close()
    left = other.next_event(30)
    assert (left.kind, left.peer, type(left.error)) == (ferry.EventKind.PEER_LEFT, joined.peer, ferry.PeerLostError)


def test_the_environment_is_read_for_each_agent(agent, monkeypatch):
    monkeypatch.setenv("FERRY_SECRET", "long enough and random")
    with ferry.Agent("a") as a, ferry.Agent("b") as b, ferry.Agent("c", settings={"FERRY_SECRET": "x" * 16}) as c:
        assert a.connect(b.address).name == "b"
        monkeypatch.delenv("FERRY_SECRET")
        for outsider in (c, ferry.Agent("d")):
            with pytest.raises(ferry.DeniedError):
                outsider.connect(b.address)


def test_threads_get_their_own_bytes_and_errors(agent, other, peer):
    source = random.randbytes(8 * 100)

    def work(i):
        for _ in range(50):
            assert content(agent, remote.range(i * 100, 100)) == source[i * 100 :][:100]
            with pytest.raises(ferry.RangeError, match=f"offset {1000 + i} "):
                remote.range(1000 + i, 1)

    with other.share(other.register(source).all(), ferry.READ) as share, ThreadPoolExecutor(8) as threads:
        remote = peer.open(share.name)
        list(threads.map(work, range(8)))
