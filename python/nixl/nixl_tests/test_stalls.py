"""Peers that stall, come back and die."""

import time
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from nixl._bindings import nixlRemoteDisconnectError

from nixl import nixl_agent

from .kit import child, collect, eventually, finish, frozen, noise, prepare, receive, register, row, run, serve_pool

pytestmark = [pytest.mark.differs("A lost peer", run_on_nixl=False), pytest.mark.usefixtures("transport")]


def with_short_timeout(name: str) -> nixl_agent:
    """Return an agent that may lose a peer at any time on a busy machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRY_PEER_TIMEOUT", "0.3")
        return nixl_agent(name)


def works(agent: nixl_agent, handle: Any) -> bool:
    try:
        run(agent, handle)
    except nixlRemoteDisconnectError:
        return False
    return True


def receive_writes(pipe: Connection, path: Path) -> None:
    agent, pool = nixl_agent("receiver"), np.memmap(path, np.uint8, "r+")
    register(agent, pool)
    pipe.send((agent.get_agent_metadata(), row(pool)))
    while pipe.recv():
        pipe.send(agent.get_new_notifs())


@pytest.mark.parametrize("size", [100, 8 << 20])
def test_nothing_of_a_write_arrives_after_a_disconnect(size: int, tmp_path: Path) -> None:
    agent, content = with_short_timeout("agent"), noise(1, size)
    register(agent, content)
    pool = np.memmap(tmp_path / "pool", np.uint8, "w+", shape=size + 1)
    with child(receive_writes, tmp_path / "pool") as (pipe, receiver):
        metadata, (address, _, _) = receive(pipe)
        name = agent.add_remote_agent(metadata)
        late = prepare(agent, "WRITE", content, (address, size, 0), name, message=b"late")
        fence = prepare(agent, "WRITE", content[:1], (address + size, 1, 0), name, message=b"fence")
        eventually(lambda: works(agent, fence))
        with frozen(receiver), pytest.raises(nixlRemoteDisconnectError):
            run(agent, late)
        eventually(lambda: works(agent, fence))
        pipe.send(True)
        assert set(receive(pipe)["agent"]) == {b"fence"}
        assert not pool[:size].any()


def test_metadata_lists_and_handles_work_again_after_a_long_stall() -> None:
    agent, got = with_short_timeout("agent"), np.zeros((3, 100), np.uint8)
    register(agent, got)
    with child(serve_pool, 100) as (pipe, server):
        metadata, pool = receive(pipe)
        name = agent.add_remote_agent(metadata)
        local, remote = agent.prep_xfer_dlist("", [row(got[1])], "DRAM"), agent.prep_xfer_dlist(name, [pool], "DRAM")
        early = prepare(agent, "READ", got[0], pool, name)
        eventually(lambda: works(agent, early))
        with frozen(server):
            assert not works(agent, early)
            assert not agent.check_remote_metadata("server")
        got[:] = 0
        eventually(lambda: agent.check_remote_metadata("server"))
        picked = agent.make_prepped_xfer("READ", local, [0], remote, [0])
        for handle in early, picked, prepare(agent, "READ", got[2], pool, name):
            eventually(lambda h=handle: works(agent, h))
    assert (got == noise(1, 100)).all()


def write_on_demand(pipe: Connection, metadata: bytes, pool: tuple[int, int, int]) -> None:
    agent, content = nixl_agent("writer"), noise(1, pool[1])
    register(agent, content)
    handle = prepare(agent, "WRITE", content, pool, agent.add_remote_agent(metadata), message=b"written")
    while True:
        eventually(lambda: works(agent, handle))
        pipe.send((agent.get_agent_metadata(), row(content)))
        pipe.recv()


def test_the_side_that_stalled_goes_on_too() -> None:
    owner, pool = with_short_timeout("owner"), np.zeros(100, np.uint8)
    register(owner, pool)
    with child(write_on_demand, owner.get_agent_metadata(), row(pool)) as (pipe, writer):
        owner.add_remote_agent(receive(pipe)[0])
        with frozen(writer):
            eventually(lambda: not owner.check_remote_metadata("writer"))
            pool[:] = 0
            owner.get_new_notifs()
        pipe.send(True)
        receive(pipe)
        assert set(collect(owner, 1)["writer"]) == {b"written"}
    assert np.array_equal(pool, noise(1, 100))


def test_the_death_of_a_peer_that_dialed_is_noticed_at_once() -> None:
    owner, pool = nixl_agent("owner"), np.zeros(100, np.uint8)
    register(owner, pool)
    with child(write_on_demand, owner.get_agent_metadata(), row(pool)) as (pipe, writer):
        metadata, content = receive(pipe)
        handle = prepare(owner, "READ", pool, content, owner.add_remote_agent(metadata))
        with frozen(writer):
            owner.transfer(handle)
            writer.kill()
    with pytest.raises(nixlRemoteDisconnectError):
        finish(owner, handle)  # which gives up far sooner than the peer timeout


def test_tearing_down_does_not_wait_for_a_stalled_peer() -> None:
    agent, content = nixl_agent("agent"), noise(2, 8 << 20)
    registered = register(agent, content)
    with child(serve_pool, content.size) as (pipe, server):
        metadata, pool = receive(pipe)
        run(agent, handle := prepare(agent, "WRITE", content, pool, agent.add_remote_agent(metadata)))
        with frozen(server):
            began = time.monotonic()
            agent.transfer(handle, b"unheard")
            agent.remove_remote_agent("server")
            agent.release_xfer_handle(handle)
            agent.deregister_memory(registered)
            del handle, agent
            assert time.monotonic() - began < 30


def read_twice_and_close(pipe: Connection, metadata: bytes, pool: tuple[int, int, int]) -> None:
    agent, buffer = nixl_agent("reader"), np.zeros(100, np.uint8)
    register(agent, buffer)
    run(agent, handle := prepare(agent, "READ", buffer, pool, agent.add_remote_agent(metadata), message=b"read"))
    pipe.send("connected")
    pipe.recv()
    pipe.send(agent.transfer(handle))
    pipe.recv()
    time.sleep(0.1)  # for the bytes to arrive, and the notification to leave
    del handle, agent
    pipe.send("closed")


def test_closing_does_not_wait_long_for_the_answer_to_a_reads_notification() -> None:
    with child(serve_pool, 100) as (from_server, server):
        published = receive(from_server)
        with child(read_twice_and_close, *published) as (pipe, reader):
            receive(pipe)
            with ExitStack() as until_answered:
                with frozen(server):
                    pipe.send("read")
                    assert receive(pipe) == "PROC"
                    until_answered.enter_context(frozen(reader))
                time.sleep(0.1)  # for the server to send the bytes
                with frozen(server):
                    until_answered.close()
                    pipe.send("close")
                    assert pipe.poll(10)
