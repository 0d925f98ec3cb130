"""Sequences of calls: transfers, notifications and metadata."""

import gc
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from nixl import _bindings as bind
from nixl import nixl_agent, nixl_agent_config

from .kit import (
    ON_NIXL,
    Pair,
    child,
    collect,
    eventually,
    finish,
    noise,
    open_files,
    prepare,
    python,
    receive,
    register,
    row,
    run,
    serve_pool,
)

# A difference on NIXL shows as something that never happens, and that need not be awaited for long.
BRIEFLY = 2.0 if ON_NIXL else 30.0


@pytest.mark.internals
def test_importing_loads_no_library() -> None:
    assert "libferry" not in python("import nixl; nixl.nixl_agent_config(); print(open('/proc/self/maps').read())")


@pytest.mark.differs("Plugins", run_on_nixl=False)
def test_every_back_end_is_made_that_needs_no_bucket() -> None:
    agent = nixl_agent("all", instantiate_all=True)
    assert set(agent.get_plugin_list()) - set(agent.backends) == {"OBJ", "AZURE_BLOB"}
    assert "bucket" in agent.get_plugin_params("OBJ")
    with pytest.raises(bind.nixlBackendError, match="bucket"):
        agent.create_backend("OBJ")


@pytest.mark.internals
def test_the_first_networked_back_end_chooses_the_transports(monkeypatch: pytest.MonkeyPatch) -> None:
    from ferry_nixl import _agent

    core, chosen = _agent.Core, []
    monkeypatch.setattr(
        _agent, "Core", lambda name, backend, *rest: chosen.append(backend) or core(name, backend, *rest)
    )
    for backends in (["POSIX", "LIBFABRIC", "UCX"], ["POSIX"]):
        nixl_agent("agent", nixl_agent_config(backends=backends))
    assert chosen == ["LIBFABRIC", "POSIX"]


def test_a_transfer_is_posted_again_with_its_latest_message(pair: Pair) -> None:
    handle = pair.read(b"first")
    for message in (b"", b"second", b""):
        pair.agent.transfer(handle, message)
        eventually(lambda: pair.agent.check_xfer_state(handle) == "DONE")
    assert collect(pair.owner, 3) == {"agent": [b"first", b"second", b"second"]}
    assert [type(value) for value in pair.agent.estimate_xfer_cost(handle)] == [int, int, str]
    assert pair.agent.get_xfer_telemetry(handle).totalBytes == 400


def test_telemetry_is_off_unless_it_is_asked_for(pair: Pair) -> None:
    run(pair.owner, handle := prepare(pair.owner, "READ", pair.there[0], pair.there[1], "owner"))
    with pytest.raises(bind.nixlNoTelemetryError):
        pair.owner.get_xfer_telemetry(handle)


def test_notifications_are_kept_and_searched(pair: Pair) -> None:
    for message in (b"req-1 done", b"", "req-2 done"):
        pair.agent.send_notif("owner", message)
    eventually(lambda: pair.owner.check_remote_xfer_done("agent", b"req-2"))
    assert not pair.owner.check_remote_xfer_done("agent", b"done")
    assert pair.owner.check_remote_xfer_done("agent", b"done", tag_is_prefix=False)
    assert pair.owner.update_notifs() == pair.owner.notifs == {"agent": [b""]}
    with pytest.raises(bind.nixlNotFoundError):
        pair.owner.send_notif("agent", b"")

    pair.agent.send_notif("agent", b"sent")
    run(pair.agent, prepare(pair.agent, "WRITE", pair.here[0], pair.here[1], "agent", message=b"copied"))
    assert collect(pair.agent, 2) == {"agent": [b"sent", b"copied"]}


def test_an_agent_is_added_again_for_each_object_as_ray_does(pair: Pair) -> None:
    stale = pair.read()
    for seed in range(20):
        value = noise(seed, 400)
        registered = register(pair.owner, value)
        if seed % 2:
            pair.agent.remove_remote_agent("owner")
        pair.agent.add_remote_agent(pair.owner.get_agent_metadata())
        run(pair.agent, prepare(pair.agent, "READ", pair.here, value, "owner", message=b"UUID"))
        assert pair.here.tobytes() == value.tobytes()
        pair.owner.deregister_memory(registered)
    with pytest.raises(bind.nixlNotFoundError):
        pair.agent.transfer(stale)
    pair.agent.remove_remote_agent("nobody")


def test_memory_that_is_registered_again_is_reached_through_new_metadata(pair: Pair) -> None:
    pair.owner.deregister_memory(pair.registered)
    register(pair.owner, pair.there)
    pair.agent.add_remote_agent(pair.owner.get_agent_metadata())
    run(pair.agent, pair.read())
    assert np.array_equal(pair.here, pair.there)


def test_removing_an_agent_fails_its_transfers_and_lists(pair: Pair) -> None:
    agent, handle = pair.agent, pair.read()
    local, remote = (agent.prep_xfer_dlist(n, [row(a)], "DRAM") for n, a in (("", pair.here), ("owner", pair.there)))
    agent.remove_remote_agent("owner")
    with pytest.raises(bind.nixlNotFoundError):
        agent.transfer(handle)
    with pytest.raises(bind.nixlNotFoundError):
        agent.transfer(agent.make_prepped_xfer("READ", local, [0], remote, [0]))


@pytest.mark.differs("A restarted peer")
@pytest.mark.usefixtures("transport")
def test_a_restarted_agent_replaces_its_earlier_instance() -> None:
    agent, got = nixl_agent("agent"), np.zeros(100, np.uint8)
    register(agent, got)
    for _ in range(2):
        with child(serve_pool, 100) as (pipe, _):
            metadata, pool = receive(pipe)
            got[:] = 0
            run(agent, prepare(agent, "READ", got, pool, agent.add_remote_agent(metadata)))
            assert np.array_equal(got, noise(1, 100))


@pytest.mark.usefixtures("transport")
def test_a_second_live_agent_of_a_name_is_refused_until_the_first_is_removed(pair: Pair) -> None:
    same_name = nixl_agent("owner")
    with pytest.raises(bind.nixlNotAllowedError):
        pair.agent.add_remote_agent(same_name.get_agent_metadata())
    pair.agent.send_notif("owner", b"for the first")
    assert collect(pair.owner, 1) == {"agent": [b"for the first"]}
    pair.agent.remove_remote_agent("owner")
    pair.agent.send_notif(pair.agent.add_remote_agent(same_name.get_agent_metadata()), b"for the second")
    assert collect(same_name, 1) == {"agent": [b"for the second"]}


@pytest.mark.differs("Passing metadata")
def test_partial_metadata_always_says_how_to_connect(pair: Pair) -> None:
    assert nixl_agent("new").add_remote_agent(pair.owner.get_partial_agent_metadata(pair.registered)) == b"owner"


@pytest.mark.differs("Threads", run_on_nixl=False)
@pytest.mark.usefixtures("transport")
def test_threads_share_an_agent_whatever_its_sync_mode(pair: Pair) -> None:
    def read_and_release(line: int) -> None:
        for _ in range(50):
            handle = prepare(pair.agent, "READ", pair.here[line], pair.there[line], "owner", message=b"%d" % line)
            pair.agent.transfer(handle)
            finish(pair.agent, handle)
            pair.agent.release_xfer_handle(handle)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(read_and_release, range(4)))
    assert sorted(collect(pair.owner, 200)["agent"]) == sorted([b"0", b"1", b"2", b"3"] * 50)
    assert np.array_equal(pair.here, pair.there)


def test_an_agent_listens_before_it_has_a_back_end() -> None:
    with socket.socket() as placeholder:
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(("127.0.0.1", 0))
        config = nixl_agent_config(enable_listen_thread=True, listen_port=placeholder.getsockname()[1], backends=[])
        agent = nixl_agent("agent", config)
    with socket.socket() as caller:
        assert (caller.connect_ex(("127.0.0.1", config.port)), agent.backends) == (0, {})


def test_an_agent_listens_only_once_it_has_a_back_end_that_reaches_others() -> None:
    def listeners() -> set[str]:
        tables = [Path("/proc/net", name) for name in ("tcp", "tcp6")]
        rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()]
        return {f"socket:[{fields[9]}]" for fields in rows if fields[3] == "0A"} & set(open_files())

    before, got, shared = listeners(), np.zeros(100, np.uint8), noise(1, 100)
    owner = nixl_agent("owner", nixl_agent_config(backends=["POSIX"]))
    assert listeners() <= before
    owner.create_backend("UCX")
    register(owner, shared)
    agent = nixl_agent("agent")
    register(agent, got)
    run(agent, prepare(agent, "READ", got, shared, agent.add_remote_agent(owner.get_agent_metadata())))
    assert np.array_equal(got, shared)


@pytest.mark.differs("Harmless input")
@pytest.mark.usefixtures("transport")
@pytest.mark.parametrize("operation", ["READ", "WRITE"])
def test_pairs_of_no_bytes_need_no_registration(operation: str, pair: Pair) -> None:
    agent, empty = pair.agent, (0, 0, 0)
    local, remote = (
        agent.prep_xfer_dlist(name, [empty, row(memory), empty], "DRAM")
        for name, memory in (("", pair.here), ("owner", pair.there))
    )
    run(agent, agent.make_prepped_xfer(operation, local, [0, 2], remote, [2, 0], b"nothing"))
    assert not np.array_equal(pair.here, pair.there)
    run(agent, agent.make_prepped_xfer(operation, local, [0, 1, 2], remote, [0, 1, 2], b"all"))
    assert np.array_equal(pair.here, pair.there)
    assert collect(pair.owner, 2) == {"agent": [b"nothing", b"all"]}


def test_threads_that_import_at_once_all_get_the_api() -> None:
    output = python("""
        import concurrent.futures, sys, time

        def use(late):
            deadline = time.monotonic() + 30
            while late and "nixl" not in sys.modules and time.monotonic() < deadline:
                time.sleep(0.0005)
            import nixl
            return nixl.nixl_agent.__name__

        print(*concurrent.futures.ThreadPoolExecutor().map(use, [True, False]))
    """)
    assert output == "nixl_agent nixl_agent\n"


@pytest.mark.parametrize("listens", [True, pytest.param(False, marks=pytest.mark.differs("Passing metadata"))])
def test_metadata_goes_through_a_listener_as_modelexpress_has_it(listens: bool) -> None:
    with socket.socket() as placeholder:  # which keeps others off the port, and lets a listener have it
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(("127.0.0.1", 0))
        port = placeholder.getsockname()[1]
        source = nixl_agent("source", nixl_agent_config(enable_listen_thread=True, listen_port=port))
    target = nixl_agent("target", nixl_agent_config(enable_listen_thread=listens, listen_port=0))
    weights, got = noise(1, 100), np.zeros((2, 100), np.uint8)
    register(source, weights)
    first, second = register(target, got[0]), register(target, got[1])

    assert not target.check_remote_metadata("source")
    target.fetch_remote_metadata("source", "127.0.0.1", port)
    eventually(lambda: target.check_remote_metadata("source"), 30.0 if listens else BRIEFLY)
    target.make_connection("source")
    run(target, prepare(target, "READ", got[0], weights, "source"))
    assert np.array_equal(got[0], weights)

    target.send_partial_agent_metadata(first, True, ip_addr="127.0.0.1", port=port)
    eventually(lambda: source.check_remote_metadata("target", first.trim()))
    assert not source.check_remote_metadata("target", second.trim())
    target.send_local_metadata("127.0.0.1", port)
    eventually(lambda: source.check_remote_metadata("target", second.trim()))
    target.invalidate_local_metadata("127.0.0.1", port)
    eventually(lambda: not source.check_remote_metadata("target"))


@pytest.mark.differs("Plugins", run_on_nixl=False)
def test_block_devices_are_those_of_the_configuration(tmp_path: Path) -> None:
    agent, content, device = nixl_agent("agent", nixl_agent_config(backends=[])), noise(1, 4096), tmp_path / "device"
    device.write_bytes(bytes(8192))
    agent.create_backend("GUSLI", {"config_file": f"# Config file\nversion=1\n11 F W N {device} sec=0x3\n"})
    register(agent, content)
    agent.register_memory([(0, 0, 11, "")], "BLOCK")
    run(agent, prepare(agent, "WRITE", content, (4096, 4096, 11), "agent", "BLOCK"))
    assert device.read_bytes() == bytes(4096) + content.tobytes()
    with pytest.raises(bind.nixlBackendError, match="device 12"):
        agent.register_memory([(0, 0, 12, "")], "BLOCK")
    with pytest.raises(bind.nixlBackendError, match="no notifications"):
        agent.transfer(prepare(agent, "READ", content, (0, 4096, 11), "agent", "BLOCK", b"done"))


@pytest.mark.internals
def test_handles_and_agents_are_freed_on_collection() -> None:
    from ferry import _native

    gc.collect()
    Pair()  # so that what the runtime opens once is open
    before, pair = len(os.listdir("/proc/self/fd")), Pair()
    objects = [pair.read(), pair.agent.prep_xfer_dlist("", [row(pair.here)], "DRAM")]
    run(pair.agent, objects[0])
    handles = [o._handle for o in (*objects, pair.agent.agent._core)]
    handles.append(pair.agent.agent.prepXferDlist(pair.agent.get_xfer_descs([row(pair.here)], "DRAM")))
    del objects, pair
    assert [_native.close(handle) for handle in handles] == [_native.BAD_HANDLE] * 4
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.differs("Notifications", run_on_nixl=False)
def test_a_notification_outlives_a_program_that_exits_at_once() -> None:
    receiver = nixl_agent("receiver")
    script = """
        import nixl, sys
        agent = nixl.nixl_agent("sender")
        agent.send_notif(agent.add_remote_agent(sys.stdin.buffer.read()), b"last words")
    """
    python(script, stdin=receiver.get_agent_metadata())
    assert collect(receiver, 1) == {"sender": [b"last words"]}


@pytest.mark.differs("Threads", run_on_nixl=False)
def test_a_forked_child_gets_an_error_and_leaves_its_parent_alone() -> None:
    output = python("""
        import ferry, nixl, os, sys, warnings
        warnings.simplefilter("ignore")
        agent = nixl.nixl_agent("agent")
        if os.fork() == 0:
            try:
                agent.get_new_notifs()
            except ferry.ForkError:
                sys.exit(7)
            sys.exit(0)
        agent.send_notif("agent", b"alive")
        print(os.waitstatus_to_exitcode(os.wait()[1]), agent.get_new_notifs())
    """)
    assert output.endswith("\n7 {'agent': [b'alive']}\n")
