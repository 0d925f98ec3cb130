"""Where NIXL is unsafe, and what must not wait."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from nixl._bindings import nixlBackendError, nixlNotFoundError, nixlRemoteDisconnectError, nixlRepostActiveError

from nixl import nixl_agent, nixl_agent_config

from .kit import ON_NIXL, Pair, child, collect, eventually, finish, lend, noise, prepare, receive, register, row, run

SIZE = 16 << 20


@contextmanager
def frozen(process: Any) -> Iterator[None]:
    os.kill(process.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


@pytest.mark.differs("Releasing a transfer in flight", run_on_nixl=False)
@pytest.mark.usefixtures("transport")
def test_nothing_waits_for_a_frozen_peer_and_what_is_let_go_is_left_alone() -> None:
    agent, buffers = nixl_agent("agent"), np.zeros((4, SIZE), np.uint8)
    registered = [register(agent, buffer) for buffer in buffers]
    with child(lend, SIZE) as (pipe, lender):
        metadata, pool = receive(pipe)
        with frozen(lender):  # before there is any connection
            name = agent.add_remote_agent(metadata)
            handles = [prepare(agent, "READ", buffer, pool, name) for buffer in buffers]
            agent.send_notif(name, b"hello")
            assert agent.transfer(handles[0]) == agent.check_xfer_state(handles[0]) == "PROC"
            with pytest.raises(nixlRepostActiveError):
                agent.transfer(handles[0])
        finish(agent, handles[0])
        assert np.array_equal(buffers[0], noise(1, SIZE))

        with frozen(lender):
            for handle in handles:
                agent.transfer(handle)
            time.sleep(0.05)  # for the requests to leave
            agent.release_xfer_handle(handles[1])
            agent.deregister_memory(registered[2])
            del handle, handles[3]
        finish(agent, handles[0])
        with pytest.raises(nixlNotFoundError):
            finish(agent, handles[2])
    assert not buffers[1:].any()


@pytest.mark.differs("Releasing a transfer in flight")
@pytest.mark.usefixtures("transport")
def test_a_read_that_is_released_does_not_land() -> None:
    agent, (released, kept) = nixl_agent("agent"), np.zeros((2, 100), np.uint8)
    register(agent, released, kept)
    with child(lend, 100) as (pipe, lender):
        metadata, pool = receive(pipe)
        name = agent.add_remote_agent(metadata)
        first, second = (prepare(agent, "READ", buffer, pool, name) for buffer in (released, kept))
        run(agent, second)
        with frozen(lender):
            agent.transfer(first)
            agent.release_xfer_handle(first)
        run(agent, second)
    assert not released.any()


@pytest.mark.parametrize("checked", [False, pytest.param(True, marks=pytest.mark.differs("A lost peer"))])
@pytest.mark.usefixtures("transport")
def test_a_peer_that_dies_is_a_disconnect(checked: bool) -> None:
    agent, buffer = nixl_agent("agent"), np.zeros(100, np.uint8)
    register(agent, buffer)
    with child(lend, 100) as (pipe, _):
        metadata, pool = receive(pipe)
        run(agent, handle := prepare(agent, "READ", buffer, pool, agent.add_remote_agent(metadata)))
    with pytest.raises(nixlRemoteDisconnectError):
        run(agent, handle)
    if checked:
        eventually(lambda: not agent.check_remote_metadata("lender"), 1.0 if ON_NIXL else 30.0)


@pytest.mark.differs("`transfer`", run_on_nixl=False)  # there it depends on whether the post had to wait
@pytest.mark.usefixtures("transport")
@pytest.mark.parametrize("operation", ["READ", "WRITE"])
@pytest.mark.parametrize("size", [100, 20_000, SIZE])
def test_a_notification_comes_though_nobody_polls_the_transfer(operation: str, size: int) -> None:
    agent, owner, here, there = nixl_agent("agent"), nixl_agent("owner"), noise(1, size), noise(2, size)
    register(agent, here)
    register(owner, there)
    handle = prepare(agent, operation, here, there, agent.add_remote_agent(owner.get_agent_metadata()))
    for message in (b"while connecting", b"once connected"):
        agent.transfer(handle, message)
        assert collect(owner, 1) == {"agent": [message]}
        assert np.array_equal(here, there)
        finish(agent, handle)


def test_no_peer_reaches_memory_that_is_only_for_storage(pair: Pair) -> None:
    private = np.zeros((4, 100), np.uint8)
    pair.owner.create_backend("POSIX")
    pair.owner.register_memory([(*row(private), "")], "DRAM", backends=["POSIX"])
    pair.agent.add_remote_agent(pair.owner.get_agent_metadata())
    with pytest.raises(nixlNotFoundError):
        prepare(pair.agent, "WRITE", pair.here, private, "owner")


@pytest.mark.differs("`deregister_memory`")
@pytest.mark.usefixtures("transport")
def test_a_write_to_deregistered_memory_ends_as_one_of_which_nothing_more_can_land(pair: Pair) -> None:
    """vLLM's P2P tier takes any other exception to mean that the write is still in flight."""
    handle = prepare(pair.agent, "WRITE", pair.here, pair.there, "owner", message=b"written")
    pair.owner.deregister_memory(pair.registered)
    register(pair.owner, pair.there)  # the same address, for another purpose
    with pytest.raises(nixlRemoteDisconnectError, match="revoked"):
        run(pair.agent, handle)
    with pytest.raises(nixlRemoteDisconnectError):
        pair.agent.check_xfer_state(handle)
    assert pair.there.all()
    assert pair.owner.get_new_notifs() == {}


def lend_with_a_part_gone(pipe: Any, path: Path) -> None:
    agent, gone, kept = nixl_agent("lender"), np.zeros(100, np.uint8), np.memmap(path, np.uint8, "r+")
    registered, _ = register(agent, gone), register(agent, kept)
    metadata = agent.get_agent_metadata()
    agent.deregister_memory(registered)
    pipe.send((metadata, row(gone), row(kept)))
    pipe.recv()


@pytest.mark.differs("`deregister_memory`")
@pytest.mark.usefixtures("transport")
def test_nothing_lands_after_a_write_is_refused_in_part(tmp_path: Path) -> None:
    """The refusal overtakes the other chunks in about one try of ten."""
    agent, content = nixl_agent("agent"), np.ones(100 + 4 * SIZE, np.uint8)
    register(agent, content)
    pool = np.memmap(tmp_path / "pool", np.uint8, "w+", shape=4 * SIZE)
    with child(lend_with_a_part_gone, tmp_path / "pool") as (pipe, _):
        metadata, gone, kept = receive(pipe)
        name = agent.add_remote_agent(metadata)
        sides = [
            agent.get_xfer_descs(rows, "DRAM") for rows in ([row(content[:100]), row(content[100:])], [gone, kept])
        ]
        refused, fenced = (
            agent.initialize_xfer("WRITE", *sides, name),
            prepare(agent, "WRITE", content[:1], (kept[0], 1, 0), name),
        )
        for _ in range(40):
            pool[::4096] = 0
            agent.transfer(refused)
            with pytest.raises(nixlRemoteDisconnectError):
                finish(agent, refused, pause=0)
            landed = pool[4096::4096].sum()
            run(agent, fenced)  # which follows all that is left of the other
            assert pool[4096::4096].sum() == landed


@pytest.mark.differs("Nested registrations")
def test_nested_and_repeated_registrations_hide_nothing() -> None:
    agent, owner, got, pool = nixl_agent("agent"), nixl_agent("owner"), np.zeros(100, np.uint8), noise(1, 10, 100)
    register(agent, got)
    outer, again, inner = register(owner, pool), register(owner, pool), register(owner, pool[2], pool[3])
    agent.add_remote_agent(owner.get_agent_metadata())
    handles = [prepare(agent, "READ", got, line, "owner") for line in pool]
    owner.deregister_memory(outer)
    owner.deregister_memory(inner)
    for handle, line in zip(handles, pool, strict=True):
        run(agent, handle)
        assert np.array_equal(got, line)
    owner.deregister_memory(again)
    with pytest.raises(nixlRemoteDisconnectError):
        run(agent, handles[0])


@pytest.mark.parametrize("closed", [False, pytest.param(True, marks=pytest.mark.differs("Files"))])
def test_a_file_is_read_up_to_its_end_and_no_further(closed: bool, tmp_path: Path) -> None:
    agent, got = nixl_agent("agent", nixl_agent_config(backends=["POSIX"])), np.zeros(4096, np.uint8)
    register(agent, got)
    (tmp_path / "short").write_bytes(b"x" * 100)
    with open(tmp_path / "short", "rb") as file:
        descriptor = file.fileno()
        agent.register_memory([(0, 0, descriptor, "")], "FILE")
        if closed:
            file.close()
        run(agent, prepare(agent, "READ", got[:100], (0, 100, descriptor), "agent", "FILE"))
        assert got[:100].tobytes() == b"x" * 100
        with pytest.raises(nixlBackendError):
            run(agent, prepare(agent, "READ", got, (0, 4096, descriptor), "agent", "FILE"))


@pytest.mark.differs("Notifications")
@pytest.mark.usefixtures("transport")
def test_a_notification_does_not_pass_that_of_an_earlier_transfer() -> None:
    agent, owner, here, there = nixl_agent("agent"), nixl_agent("owner"), noise(1, SIZE), noise(2, SIZE)
    register(agent, here)
    register(owner, there)
    handle = prepare(agent, "READ", here, there, agent.add_remote_agent(owner.get_agent_metadata()))
    agent.transfer(handle, b"first")
    agent.send_notif("owner", b"second")
    finish(agent, handle)
    assert collect(owner, 2) == {"agent": [b"first", b"second"]}


def test_a_receiver_that_takes_no_notifications_holds_up_no_sender() -> None:
    sender, receiver, here, there = nixl_agent("sender"), nixl_agent("receiver"), noise(1, 100), noise(2, 100)
    register(sender, here)
    register(receiver, there)
    sender.add_remote_agent(receiver.get_agent_metadata())
    handle = prepare(sender, "READ", here, there, "receiver", message=bytes(1 << 20))
    for _ in range(24):  # three times what the engine queues
        run(sender, handle)
    assert len(collect(receiver, 24)["sender"]) == 24
