"""One peer: its link, and several users of it."""

import asyncio
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferry


@pytest.mark.parametrize(
    ("transport", "encryption", "encrypted"), [("tcp", "auto", False), ("tcp", "on", True), ("shm", "on", False)]
)
def test_both_sides_say_whether_the_link_is_encrypted(other, transport, encryption, encrypted):
    with ferry.Agent("here", settings={"FERRY_TRANSPORT": transport, "FERRY_ENCRYPTION": encryption}) as agent:
        peer = agent.connect(other.ticket)
        peer.notify(b"")
        assert (peer.encrypted, other.next_notification().peer.encrypted) == (encrypted, encrypted)


def test_the_peer_timeout_is_the_argument_or_else_the_variable(monkeypatch):
    monkeypatch.setenv("FERRY_SECRET", "long enough and random")
    monkeypatch.setenv("FERRY_PEER_TIMEOUT", "0.05")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for argument, expected in (None, "50ms"), (0.02, "20ms"):
            gives_up = pytest.raises(ferry.PeerLostError, match=f"no answer within {expected}")
            with ferry.Agent("here", peer_timeout=argument) as agent, gives_up:
                agent.connect(f"127.0.0.1:{silent.getsockname()[1]}")
    with pytest.raises(ferry.InvalidError, match='FERRY_PEER_TIMEOUT="soon": it must be a time'):
        ferry.Agent("here", settings={"FERRY_PEER_TIMEOUT": "soon"})


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_lost_peer_comes_back_as_the_same_object(transport):
    source = "import ferry; a = ferry.Agent('there'); print(a.ticket, flush=True); input()"
    command, pipe = [sys.executable, "-c", source], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process,
        ferry.Agent("here", settings={"FERRY_TRANSPORT": transport}, peer_timeout=1) as agent,
    ):
        try:
            peer = agent.connect(ticket := process.stdout.readline())
            process.send_signal(signal.SIGSTOP)
            assert peer.wait_closed(60)
            assert isinstance(peer.error, ferry.PeerLostError)
            process.send_signal(signal.SIGCONT)
            for kind in ferry.EventKind.PEER_JOINED, ferry.EventKind.PEER_LEFT, ferry.EventKind.PEER_JOINED:
                event = agent.next_event(60)
                assert (event.kind, event.peer) == (kind, peer)
            assert (peer.error, peer.wait_closed(0), agent.connect(ticket)) == (None, False, peer)
            peer.notify(b"")
        finally:
            process.kill()


def test_a_full_queue_that_was_never_read_is_an_error(peer):
    for _ in range(2):
        peer.notify(bytes(4 << 20))
    with pytest.raises(ferry.LimitError, match="has never taken one"):
        peer.notify(bytes(4 << 20), timeout=60)


def test_a_timeout_names_the_full_queue(peer, stuck):
    waiting = "^ferry: .*: waiting for room in the peer's queue of notifications, which has been full for [^:]*: "
    with pytest.raises(ferry.TimeoutError, match=waiting + "not done within 0.2 seconds$"):
        stuck.wait(0.2)
    with pytest.raises(ferry.TimeoutError, match=waiting + "timed out$"):
        peer.notify(bytes(1 << 20), timeout=0.2)


def test_only_the_last_with_disconnects(agent, other):
    with agent.connect(other.ticket) as peer:
        with agent.connect(other.ticket) as again, agent.peers()[0]:
            assert again is peer
        peer.notify(b"still here")
    assert isinstance(peer.error, ferry.ClosedError)


def test_a_with_leaves_the_peer_of_a_region_that_was_opened_without_one(agent, other):
    share = other.share(other.register(b"kept").all(), ferry.READ)
    remote, local = agent.connect(other.ticket).open(share.name), agent.alloc(4)
    with agent.connect(other.ticket):
        pass
    agent.copy(local.all(), remote.all())
    assert local.view() == b"kept"


def test_close_disconnects_at_once(agent, other):
    with agent.connect(other.ticket) as peer:
        agent.connect(other.ticket).close()
        with pytest.raises(ferry.ClosedError):
            peer.notify(b"")


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_tasks_and_threads_that_come_and_go_never_break_each_other(other, transport):
    share = other.share(other.register(b"data").all(), ferry.READ)

    def pull(_):
        with agent.connect(other.ticket) as peer, peer.open(share.name) as remote, agent.alloc(4) as local:
            agent.copy(local.all(), remote.all())
            return bytes(local.view())

    async def pull_async(rounds):
        for _ in range(rounds):
            async with await agent.connect_async(other.ticket) as peer, await peer.open_async(share.name) as remote:
                await agent.copy_async(agent.alloc(4).all(), remote.all())

    async def main():
        await asyncio.gather(pull_async(100), pull_async(100))

    with ferry.Agent("here", settings={"FERRY_TRANSPORT": transport}) as agent, ThreadPoolExecutor(2) as pool:
        assert set(pool.map(pull, range(200))) == {b"data"}
        asyncio.run(main())
        assert agent.peers() == []


def test_a_scattered_share_of_an_exposed_region_needs_no_keys(agent_on_fabric):
    with agent_on_fabric as agent:
        pool = agent.alloc(1 << 20)
        blocks = pool.strided(0, 4096, 8192, 100)
        assert "separate ranges" in agent.share(blocks, ferry.READ).fallback
        pool.expose()
        assert agent.share(blocks, ferry.READ).fallback is None
        pool.close()
        with pytest.raises(ferry.ClosedError):
            pool.expose()
