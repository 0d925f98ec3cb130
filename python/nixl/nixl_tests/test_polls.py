"""How often the frequent calls enter Go, and that a cached status is never a stale one."""

import gc
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from nixl import nixl_agent, nixl_xfer_handle

from .kit import Pair, child, finish, frozen, noise, prepare, python, receive, register, row, run, serve_pool

pytestmark = pytest.mark.internals


def crossings(call: Callable[[], object]) -> int:
    from ferry import _native

    gc.disable()  # since finalizers make calls
    try:
        before = _native.crossings()
        call()
        return _native.crossings() - before
    finally:
        gc.enable()


def test_each_frequent_call_enters_go_once(pair: Pair) -> None:
    agent, made = pair.agent, []
    here, there = (agent.get_xfer_descs([row(array)], "DRAM") for array in (pair.here, pair.there))
    local, remote = agent.prep_xfer_dlist("", here), agent.prep_xfer_dlist("owner", there)
    page = np.zeros(4096, np.uint8)
    calls = [
        lambda: made.append(agent.make_prepped_xfer("READ", local, [0], remote, np.zeros(1, np.int32))),
        lambda: made.append(agent.initialize_xfer("READ", here, there, "owner", b"done")),
        lambda: agent.transfer(made[0]),
        lambda: agent.get_xfer_telemetry(made[0]),
        lambda: made[0].release(),
        lambda: agent.send_notif("agent", b"note"),
        agent.get_new_notifs,
        lambda: made.append(register(agent, page)),
        lambda: agent.deregister_memory(made[-1]),
    ]
    assert [*map(crossings, calls)] == [1] * len(calls)


@pytest.mark.usefixtures("transport")
def test_an_empty_inbox_is_polled_without_go(pair: Pair) -> None:
    for sender in (pair.agent, pair.owner) * 2:
        assert pair.owner.get_new_notifs() == {}
        assert crossings(pair.owner.get_new_notifs) == 0
        if sender is pair.owner:
            sender.send_notif("owner", b"note")
        else:
            run(sender, prepare(sender, "WRITE", pair.here, pair.there, "owner", message=b"note"))
        assert pair.owner.get_new_notifs() == {sender.name: [b"note"]}


def test_a_thread_that_spins_on_an_empty_inbox_lets_others_run() -> None:
    python("""
        import nixl, sys, threading, time
        agent, ran = nixl.nixl_agent("agent"), []
        agent.get_new_notifs()
        sys.setswitchinterval(1000)  # so that only a call can give up the GIL
        threading.Thread(target=lambda: ran.append(time.sleep(0.01))).start()
        deadline = time.monotonic() + 10
        while not ran and time.monotonic() < deadline:
            agent.get_new_notifs()
        assert ran
    """)


@pytest.mark.usefixtures("transport")
def test_a_transfer_is_polled_without_go_until_its_status_changes() -> None:
    agent, buffer = nixl_agent("agent"), np.zeros(100, np.uint8)
    register(agent, buffer)
    with child(serve_pool, 100) as (pipe, server):
        metadata, pool = receive(pipe)
        run(agent, handle := prepare(agent, "READ", buffer, pool, agent.add_remote_agent(metadata)))
        for _ in range(2):
            states = []

            def poll(states: list[str] = states) -> None:
                time.sleep(0.001)  # or else it would count as spinning
                states.append(agent.check_xfer_state(handle))

            buffer[:] = 0
            assert crossings(poll) == 0
            with frozen(server):
                states.append(agent.transfer(handle))
                assert [crossings(poll) for _ in range(3)] == [1, 0, 0]
            assert states == ["DONE"] + ["PROC"] * 4
            finish(agent, handle)
            assert np.array_equal(buffer, noise(1, 100))


def test_more_transfers_than_the_cache_has_words_each_keep_their_status(pair: Pair) -> None:
    handles = [prepare(pair.agent, "READ", pair.here[0], pair.here[1], "agent") for _ in range(4100)]
    for handle in handles[:10]:
        run(pair.agent, handle)
    for handle in handles[10:]:
        with pytest.raises(Exception, match="NOT_POSTED"):
            pair.agent.check_xfer_state(handle)


def test_a_small_transfer_is_done_when_it_has_been_posted(pair: Pair) -> None:
    local = prepare(pair.agent, "READ", pair.here[0], pair.here[1], "agent", message=b"copied")
    assert pair.agent.transfer(local) == "DONE"
    assert pair.agent.check_xfer_state(local) == "DONE"
    assert pair.agent.get_new_notifs() == {"agent": [b"copied"]}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # about threads and fork
def test_a_forked_child_gets_no_cached_status(pair: Pair) -> None:
    import ferry

    run(pair.agent, handle := pair.read())
    pair.agent.get_new_notifs()
    if (process := os.fork()) == 0:
        refused = 0
        try:
            for poll in (pair.agent.get_new_notifs, lambda: pair.agent.check_xfer_state(handle)):
                try:
                    poll()
                except ferry.ForkError:
                    refused += 1
            handle.release()
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == 2


@pytest.mark.parametrize(
    "indices",
    [
        [3, 1],
        (3, 1),
        [np.int16(3), 1],
        np.array([3, 1], np.int32),
        np.array([3, 1], np.longlong),
        np.array([3, 1], ">i4"),
        np.array([3, 1], np.uint64),
        np.array([3, 0, 1], np.int64)[::2],
        np.frombuffer(b"\0" + np.array([3, 1], np.int32).tobytes(), np.int32, offset=1),
    ],
    ids=repr,
)
def test_every_form_of_indices_picks_the_same(indices: Any, pair: Pair) -> None:
    local = pair.agent.prep_xfer_dlist("", [*map(row, pair.here)], "DRAM")
    remote = pair.agent.prep_xfer_dlist("owner", [*map(row, pair.there)], "DRAM")
    run(pair.agent, pair.agent.make_prepped_xfer("READ", local, [0, 1], remote, indices))
    assert np.array_equal(pair.here[:2], pair.there[[3, 1]])


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 1, 3, 2], [0, 1, 2, 2]])
def test_as_many_indices_as_descriptors_are_followed(order: list[int], pair: Pair) -> None:
    local = pair.agent.prep_xfer_dlist("", [*map(row, pair.here)], "DRAM")
    remote = pair.agent.prep_xfer_dlist("owner", [*map(row, pair.there)], "DRAM")
    run(pair.agent, pair.agent.make_prepped_xfer("READ", local, range(4), remote, order))
    assert np.array_equal(pair.here, pair.there[order])


def test_a_handle_and_its_number_are_released_in_either_order(pair: Pair) -> None:
    first, second = pair.read(), pair.read()
    pair.agent.agent.releaseXferReq(first._handle)
    twin = nixl_xfer_handle(pair.agent.agent, second._handle)
    assert crossings(first.release) == 0
    assert [crossings(handle.release) for handle in (twin, second, second)] == [1, 0, 0]
