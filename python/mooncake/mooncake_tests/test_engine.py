"""What cannot be compared with Mooncake, since it would crash there or is Ferry's own."""

import importlib.util
import json
import socket
import subprocess
import sys

import pytest
from ferry_mooncake._topology import topology
from mooncake.engine import TransferEngine

import ferry

from .kit import name_of, start


def test_the_store_says_that_it_is_not_provided():
    assert importlib.util.find_spec("mooncake.engine")  # which is how SGLang looks for it
    with pytest.raises(ImportError, match=r"mooncake\.store is not provided.*pip uninstall ferry-mooncake"):
        from mooncake.store import MooncakeDistributedStore  # noqa: F401


def test_a_program_may_fork_after_the_import_and_exit_in_a_transfer(spawn):
    owner = spawn(bytes(8))
    program = f"""
import os, signal
from mooncake.engine import TransferEngine
engine = TransferEngine()
if os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
assert engine.initialize("localhost", "P2PHANDSHAKE", "tcp", "") == engine.send_probe({owner.name!r}) == 0
print(flush=True), input()
assert engine.transfer_submit_write({owner.name!r}, engine.allocate_managed_buffer(8), {owner.base}, 8)
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as child:
        child.stdout.readline()
        owner.freeze()
        _, log = child.communicate("\n", timeout=60)
    assert (child.returncode, log) == (0, f"Ferry {ferry.__version__} is in use in place of Mooncake\n")


def test_ctrl_c_ends_a_wait_for_a_frozen_peer(spawn):
    writer, owner = spawn(b"\1"), spawn(b"\0")
    write = f"engine.transfer_sync_write({owner.name!r}, base, {owner.base}, 1)"
    owner.freeze()
    assert writer.ask(f"interrupted(lambda: {write})")
    owner.thaw()
    assert writer.ask(write) == 0
    assert owner.memory[0] == 1


def test_a_restarted_engine_has_none_of_the_old_ones_memory(spawn, monkeypatch, caplog):
    engine, first = start(), spawn(b"old")
    buffer = engine.allocate_managed_buffer(3)
    assert engine.transfer_sync_read(first.name, buffer, first.base, 3) == 0
    first.kill()
    assert engine.transfer_sync_read(first.name, buffer, first.base, 3) == -1
    assert engine.send_probe(first.name) == -102
    assert "connection refused" in caplog.text

    monkeypatch.setenv("FERRY_LISTEN", first.name)
    second = spawn(b"new")
    assert engine.send_probe(first.name) == 0
    assert engine.transfer_sync_read(first.name, buffer, second.base, 3) == 0
    assert engine.read_bytes_from_buffer(buffer, 3) == b"new"
    assert second.ask("engine.unregister_memory(base)") == 0
    assert engine.transfer_sync_read(first.name, buffer, first.base, 3) == -1


def test_an_ipv6_name_needs_no_brackets(monkeypatch):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6")
    monkeypatch.setenv("FERRY_LISTEN", "[::1]:0")
    owner, caller = start(), start()
    assert [caller.send_probe(f"{host}:{owner.get_rpc_port()}") for host in ("::1", "[::1]")] == [0, 0]


@pytest.mark.parametrize(
    ("variable", "value"),
    [("MC_TRANSFER_TIMEOUT", "soon"), ("MC_MIN_RPC_PORT", "18000"), ("MC_MAX_RPC_PORT", "-1"), ("FERRY_SECRET", "x")],
)
def test_a_bad_setting_is_named(monkeypatch, caplog, variable, value):
    engine = TransferEngine()
    with monkeypatch.context() as patch:
        patch.setenv(variable, value)
        assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == -1
    assert variable in caplog.text
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0


def test_each_misuse_returns_a_code_and_logs_why(caplog):
    engine = start()
    buffer, freed = engine.allocate_managed_buffer(8), engine.allocate_managed_buffer(8)
    assert engine.free_managed_buffer(freed, 8) == 0
    batch = engine.transfer_submit_write(name_of(engine), buffer, buffer + 4, 4)
    assert engine.get_batch_transfer_status([batch, batch]) == 0
    for why, method, *arguments in (
        ("P2PHANDSHAKE", TransferEngine().initialize, "127.0.0.1", "http://127.0.0.1:9/metadata", "tcp", ""),
        ("already", engine.initialize, "127.0.0.1", "P2PHANDSHAKE", "tcp", ""),
        ("not been initialized", TransferEngine().get_rpc_port),
        ("not been initialized", TransferEngine().register_memory, buffer, 8),
        ("as many addresses", engine.batch_register_memory, [buffer], []),
        ("2^63", engine.register_memory, 2**64 - 1, 8),
        ("HOST:PORT", engine.transfer_sync_write, "127.0.0.1", buffer, buffer, 8),
        ("in this engine", engine.transfer_sync_write, name_of(engine), freed, buffer, 8),
        ("in this engine", engine.transfer_sync_write, name_of(engine), buffer, buffer, 2**64 - 1),
        ("in the other engine", engine.batch_transfer_sync_read, name_of(engine), [buffer] * 2, [buffer, 8], [4, 4]),
        ("no batch", engine.transfer_check_status, batch),
        ("no batch", engine.get_batch_transfer_status, [0]),
        ("no managed buffer", engine.free_managed_buffer, freed, 8),
        ("shorter", engine.write_bytes_to_buffer, buffer, b"1", 2),
        ("cannot be memory", engine.write_bytes_to_buffer, 8, b"1", 1),
    ):
        caplog.clear()
        assert method(*arguments) == -1, why
        assert why in caplog.text
    with pytest.raises(ferry.RangeError, match="not all mapped"):
        engine.read_bytes_from_buffer(1 << 46, 1)


def test_the_topology_has_each_nodes_own_devices_first(tmp_path):
    for node in "01":
        (tmp_path / f"devices/system/node/node{node}").mkdir(parents=True)
        (tmp_path / f"class/infiniband/mlx5_{node}/device").mkdir(parents=True)
        (tmp_path / f"class/infiniband/mlx5_{node}/device/numa_node").write_text(node + "\n")
    (tmp_path / "class/infiniband/rxe0").mkdir()
    assert topology("", tmp_path)["cpu:1"] == [["mlx5_1"], ["mlx5_0", "rxe0"]]
    assert topology("mlx5_0, absent", tmp_path) == {"cpu:0": [["mlx5_0"], []], "cpu:1": [[], ["mlx5_0"]]}
    assert json.loads(TransferEngine().get_local_topology()) == topology("")
