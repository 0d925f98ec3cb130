"""Where NIXL is unsafe, and what must not wait."""

import mmap
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from nixl._bindings import (
    nixlBackendError,
    nixlNotAllowedError,
    nixlNotFoundError,
    nixlRemoteDisconnectError,
    nixlRepostActiveError,
)

from nixl import nixl_agent, nixl_agent_config

from .kit import (
    ON_NIXL,
    Pair,
    child,
    collect,
    eventually,
    finish,
    frozen,
    noise,
    prepare,
    receive,
    register,
    row,
    run,
    serve_pool,
)

SIZE = 16 << 20


@pytest.mark.differs("Releasing a transfer in flight", run_on_nixl=False)
@pytest.mark.usefixtures("transport")
def test_nothing_waits_for_a_frozen_peer_and_what_is_released_is_left_alone() -> None:
    agent, buffers = nixl_agent("agent"), np.zeros((4, SIZE), np.uint8)
    registered = [register(agent, buffer) for buffer in buffers]
    with child(serve_pool, SIZE) as (pipe, server):
        metadata, pool = receive(pipe)
        with frozen(server):  # before there is any connection
            name = agent.add_remote_agent(metadata)
            handles = [prepare(agent, "READ", buffer, pool, name) for buffer in buffers]
            agent.send_notif(name, b"hello")
            assert agent.transfer(handles[0]) == agent.check_xfer_state(handles[0]) == "PROC"
            with pytest.raises(nixlRepostActiveError):
                agent.transfer(handles[0])
        finish(agent, handles[0])
        assert np.array_equal(buffers[0], noise(1, SIZE))

        with frozen(server):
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
def test_a_read_that_is_released_writes_nothing() -> None:
    agent, (released, kept) = nixl_agent("agent"), np.zeros((2, 100), np.uint8)
    register(agent, released, kept)
    with child(serve_pool, 100) as (pipe, server):
        metadata, pool = receive(pipe)
        name = agent.add_remote_agent(metadata)
        first, second = (prepare(agent, "READ", buffer, pool, name) for buffer in (released, kept))
        run(agent, second)
        with frozen(server):
            agent.transfer(first)
            agent.release_xfer_handle(first)
        run(agent, second)
    assert not released.any()


@pytest.mark.parametrize("checked", [False, pytest.param(True, marks=pytest.mark.differs("A lost peer"))])
@pytest.mark.usefixtures("transport")
def test_a_peer_that_dies_is_a_disconnect(checked: bool) -> None:
    agent, buffer = nixl_agent("agent"), np.zeros(100, np.uint8)
    register(agent, buffer)
    with child(serve_pool, 100) as (pipe, _):
        metadata, pool = receive(pipe)
        run(agent, handle := prepare(agent, "READ", buffer, pool, agent.add_remote_agent(metadata)))
    with pytest.raises(nixlRemoteDisconnectError):
        run(agent, handle)
    if checked:
        eventually(lambda: not agent.check_remote_metadata("server"), 1.0 if ON_NIXL else 30.0)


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
def test_a_write_to_deregistered_memory_is_a_disconnect(pair: Pair) -> None:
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


def serve_with_a_part_deregistered(pipe: Any, path: Path) -> None:
    agent, gone, kept = nixl_agent("server"), np.zeros(100, np.uint8), np.memmap(path, np.uint8, "r+")
    registered, _ = register(agent, gone), register(agent, kept)
    metadata = agent.get_agent_metadata()
    agent.deregister_memory(registered)
    pipe.send((metadata, row(gone), row(kept)))
    pipe.recv()


@pytest.mark.differs("`deregister_memory`")
@pytest.mark.usefixtures("transport")
def test_nothing_arrives_after_a_write_is_refused_in_part(tmp_path: Path) -> None:
    """The refusal overtakes the other chunks in about one try of ten."""
    agent, content = nixl_agent("agent"), np.ones(100 + 4 * SIZE, np.uint8)
    register(agent, content)
    pool = np.memmap(tmp_path / "pool", np.uint8, "w+", shape=4 * SIZE)
    with child(serve_with_a_part_deregistered, tmp_path / "pool") as (pipe, _):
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
            written = pool[4096::4096].sum()
            run(agent, fenced)  # which follows all that is left of the other
            assert pool[4096::4096].sum() == written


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


@pytest.mark.differs("Nested registrations", run_on_nixl=False)
@pytest.mark.usefixtures("transport")
@pytest.mark.parametrize("owner", ["owner", "agent"])
def test_a_view_outlives_the_registration_around_it(owner: str, pair: Pair) -> None:
    agent, registrant, pool = pair.agent, getattr(pair, owner), noise(2, 4, 100)
    around, _ = register(registrant, pool), register(registrant, pool[1])
    agent.add_remote_agent(pair.owner.get_agent_metadata())
    local = agent.prep_xfer_dlist("", [row(pair.here[0])], "DRAM")
    remote = agent.prep_xfer_dlist(owner, [row(pool[0]), row(pool[1])], "DRAM")
    early = prepare(agent, "READ", pair.here[1], pool[1], owner)
    registrant.deregister_memory(around)
    run(agent, early)
    run(agent, agent.make_prepped_xfer("READ", local, [0], remote, [1]))
    run(agent, prepare(agent, "READ", pair.here[2], pool[1], owner))
    assert (pair.here[:3] == pool[1]).all()


@pytest.mark.differs("`deregister_memory`", run_on_nixl=False)
def test_what_lay_beside_a_view_is_closed_with_the_registration_around_it(pair: Pair) -> None:
    register(pair.owner, pair.there[1])
    pair.agent.add_remote_agent(pair.owner.get_agent_metadata())
    local, remote = (
        pair.agent.prep_xfer_dlist(name, np.array([(*row(memory[0]), 100, 4)], np.uint64), "DRAM")
        for name, memory in (("", pair.here), ("owner", pair.there))
    )
    pair.owner.deregister_memory(pair.registered)
    run(pair.agent, pair.agent.make_prepped_xfer("WRITE", local, [1], remote, [1]))
    for line in (0, 2):
        with pytest.raises(nixlRemoteDisconnectError):
            run(pair.agent, pair.agent.make_prepped_xfer("WRITE", local, [line], remote, [line]))
    assert pair.there.all(axis=1).tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    ("registered", "deregistered"),
    [
        ([[]], [["POSIX"], []]),
        ([[]], [["UCX"], ["POSIX"]]),
        ([["POSIX"], ["UCX"]], [[]]),
        ([[], []], [["UCX"], [], []]),
        ([["UCX"], []], [["UCX", "POSIX"], ["UCX"]]),
    ],
)
def test_each_back_end_counts_its_own_registrations(registered: Any, deregistered: Any) -> None:
    agent, memory = nixl_agent("agent", nixl_agent_config(backends=["UCX", "POSIX"])), noise(1, 100)
    for backends in registered:
        descs = agent.register_memory([(*row(memory), "")], "DRAM", backends)
    for backends in deregistered:
        agent.prep_xfer_dlist("", descs.trim())
        agent.deregister_memory(descs, backends)
    for backends in ([], ["UCX"], ["POSIX"]):
        with pytest.raises(nixlNotFoundError):
            agent.deregister_memory(descs, backends)


@pytest.mark.parametrize("backend", ["POSIX", pytest.param("UCX", marks=pytest.mark.differs("`deregister_memory`"))])
def test_peers_lose_memory_only_when_it_leaves_the_network(backend: str, pair: Pair) -> None:
    pair.owner.create_backend("POSIX")
    pair.owner.register_memory(pair.registered, backends=["POSIX"])
    handle = prepare(pair.agent, "WRITE", pair.here, pair.there, "owner")
    pair.owner.deregister_memory(pair.registered, backends=[backend])
    with pytest.raises(nixlNotFoundError):
        pair.owner.deregister_memory(pair.registered, backends=[backend])
    with pytest.raises(nixlRemoteDisconnectError) if backend == "UCX" else nullcontext():
        run(pair.agent, handle)
    assert pair.there.any() == (backend == "UCX")


@pytest.mark.differs("`deregister_memory`")
def test_a_descriptor_that_is_not_registered_keeps_no_other_registered(pair: Pair) -> None:
    with pytest.raises(nixlNotFoundError):
        pair.owner.deregister_memory(pair.owner.get_reg_descs([(8, 8, 0, ""), (*row(pair.there), "")], "DRAM"))
    with pytest.raises(nixlNotFoundError):
        pair.owner.deregister_memory(pair.registered)


@contextmanager
def interrupted() -> Iterator[None]:
    """Press Ctrl-C during a wait."""
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.differs("Threads", run_on_nixl=False)
def test_ctrl_c_ends_a_wait_for_a_frozen_peer() -> None:
    agent, same_name = nixl_agent("agent"), nixl_agent("server")
    with child(serve_pool, 100) as (pipe, server):
        name = agent.add_remote_agent(receive(pipe)[0])
        with frozen(server):
            with interrupted():
                for _ in range(20):
                    agent.send_notif(name, bytes(1 << 20))
            with interrupted():
                agent.add_remote_agent(same_name.get_agent_metadata())
            assert agent.check_remote_metadata(name), "a wait lasted until the peer was lost"
        agent.send_notif(name, b"it still works")


@pytest.mark.differs("Threads", run_on_nixl=False)
@pytest.mark.parametrize("server", ["S3", "etcd"])
def test_ctrl_c_ends_a_wait_for_a_silent_server(server: str, monkeypatch: pytest.MonkeyPatch) -> None:
    agent = nixl_agent("agent", nixl_agent_config(backends=[]))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint, began = f"http://127.0.0.1:{silent.getsockname()[1]}", time.monotonic()
        if server == "S3":
            keys = {"access_key": "a", "secret_key": "s"}
            agent.create_backend("OBJ", {"bucket": "bucket", "endpoint_override": endpoint, **keys})
            with interrupted():
                agent.query_memory([(0, 0, 0, "key")], "OBJ", "OBJ")
        else:
            monkeypatch.setenv("NIXL_ETCD_ENDPOINTS", endpoint)
            with interrupted():
                agent.create_backend("UCX")
        assert time.monotonic() - began < 4, "the wait lasted until it timed out"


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


def test_a_receiver_that_takes_no_notifications_blocks_no_sender() -> None:
    sender, receiver, here, there = nixl_agent("sender"), nixl_agent("receiver"), noise(1, 100), noise(2, 100)
    register(sender, here)
    register(receiver, there)
    sender.add_remote_agent(receiver.get_agent_metadata())
    handle = prepare(sender, "READ", here, there, "receiver", message=bytes(1 << 20))
    for _ in range(24):  # three times what the engine queues
        run(sender, handle)
    assert len(collect(receiver, 24)["sender"]) == 24


@pytest.mark.differs("Read-only memory", run_on_nixl=False)
def test_a_read_only_mapping_is_only_a_source(pair: Pair, tmp_path: Path) -> None:
    noise(2, 400).tofile(tmp_path / "weights")
    register(pair.owner, weights := np.memmap(tmp_path / "weights", mode="r"))
    pair.agent.add_remote_agent(pair.owner.get_agent_metadata())
    for agent, memory in ((pair.agent, pair.here), (pair.owner, pair.there)):
        with pytest.raises(nixlNotAllowedError):
            run(agent, prepare(agent, "WRITE", memory, weights, "owner"))
        run(agent, prepare(agent, "READ", memory, weights, "owner"))
        assert memory.tobytes() == weights.tobytes()


@pytest.mark.differs("Read-only memory", run_on_nixl=False)
def test_addresses_that_are_only_reserved_are_not_dram() -> None:
    reserved = mmap.mmap(-1, 4096, prot=0)  # as those of a GPU's memory are
    with pytest.raises(nixlBackendError, match="not host memory"):
        nixl_agent("agent").register_memory([(*row(np.frombuffer(reserved, np.uint8)), "")], "DRAM")
