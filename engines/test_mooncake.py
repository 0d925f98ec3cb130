"""The drop-in beside Mooncake's wheel, which is the reference for its API."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import Environment, wait_until
from harness.environments import prepared

pytestmark = pytest.mark.ferry_only

HERE = Path(__file__).parent
PROGRAMS = HERE / "mooncake_programs"

# Mooncake's outcome and Ferry's. docs/guides/from-mooncake.md has a row for each.
DIFFERENCES = {
    "get_engine": (True, "NotImplementedError"),
    "get_engine_ptr": (True, "NotImplementedError"),
    "register unmapped memory": (0, -1),
    "register what that has unregistered": (-7, 0),
    "warm up nobody": (0, -102),
    "batch_transfer_sync_read outside its own buffers": ([0, "read"], [-1]),
    "batch_transfer_sync_write outside its own buffers": ([0, "written"], [-1]),
}
# Mooncake's RPC and shared segments, and the class of get_engine's result.
MISSING = {
    *("CoroRPCInterface", "RpcInterface", "ReceivedData", "ReceivedTensor", "create_rpc_client", "create_rpc_server"),
    *("SharedSegment", "InnerTransferEngine"),
}


@pytest.fixture(scope="module")
def both(environment, tmp_path_factory):
    return Environment("mooncake", tmp_path_factory.mktemp("theirs"), "Mooncake"), environment("mooncake", "Mooncake")


def printed(label, where, host, *command):
    output = host.run(label, [where.python, *command])
    where.check_library(output)
    return json.loads(re.search(rf"^{label} ({{.*}})", output, re.M)[1])


@pytest.mark.plain
def test_names_and_signatures_are_mooncakes(both, host):
    theirs, ours = (printed("surface", where, host, HERE / "surface.py", "mooncake") for where in both)
    assert sum(name.startswith("TransferEngine().") for name in theirs) > 30
    assert {re.search(r":(\w+)", name)[1] for name in theirs.keys() - ours.keys()} == MISSING
    assert {name for name in theirs.keys() & ours.keys() if theirs[name] not in (None, ours[name])} == set()


@pytest.mark.plain
def test_each_call_has_mooncakes_outcome(both, host):
    theirs, ours = (printed("outcomes", where, host, PROGRAMS / "calls.py") for where in both)
    assert len(theirs) > 200
    assert ours["batch_transfer_async_write of many"] == [0, "written"]
    assert {name: (theirs[name], ours[name]) for name in theirs if theirs[name] != ours[name]} == DIFFERENCES


def test_the_example_runs_on_both(both, host):
    for where in both:
        output = host.run("example", [where.python, HERE.parent / "python/examples/write_blocks_with_mooncake.py"])
        where.check_library(output)
        assert "received blocks" in output


def test_a_mixed_pair_fails_and_ferry_says_why(both, host, tmp_path):
    theirs = host.start("mooncake", [both[0].python, PROGRAMS / "mixed.py", tmp_path, "mooncake", "ferry"])
    ours = host.start("ferry", [both[1].python, PROGRAMS / "mixed.py", tmp_path, "ferry", "mooncake"])
    for side in theirs, ours:
        wait_until("the write has failed", lambda side=side: "the write returned -1" in side.log, ours, theirs)
    for words in "both sides must run the same", "the other end is not a Ferry agent":
        wait_until(f"Ferry logs {words!r}", lambda words=words: words in ours.log, ours, theirs, timeout=30)


WHICH = """
from mooncake.engine import TransferEngine
print(TransferEngine.__module__)
try:
    import mooncake.store
except ImportError as error:  # Mooncake's needs the CUDA runtime
    print(str(error).partition(":")[0])
"""


def test_one_command_switches_either_way_and_no_reinstall_mixes_them(tmp_path):
    image = Environment("mooncake", tmp_path, "Mooncake")
    (mooncakes,) = (prepared("environments/mooncake") / "wheels").glob("*.whl")
    ferrys = "--no-index", "--find-links", prepared("wheels"), "ferry-mooncake"

    def python(*arguments):
        return subprocess.check_output([image.python, *arguments], cwd=tmp_path, text=True)

    def after(*pip):
        python("-m", "pip", *pip)
        python("-m", "pip", "check")
        return python("-c", WHICH).splitlines()

    # Both go in one directory, as in an image.
    original = after("install", "--no-deps", "--ignore-installed", mooncakes)
    assert original[0] == "mooncake.engine"
    switched = after("install", *ferrys)
    assert switched == ["ferry_mooncake._engine", "mooncake.store is not provided"]
    version = next(prepared("wheels").glob("ferry_mooncake-*")).name.split("-")[1]
    assert version.split(".")[:3] == mooncakes.name.split("-")[1].split(".")[:3], "Ferry has another release's API"
    assert after("install", "--no-deps", "--force-reinstall", mooncakes) == switched
    assert after("install", "--no-deps", "--force-reinstall", *ferrys) == switched

    assert after("uninstall", "--yes", "ferry-mooncake") == original
    assert after("install", *ferrys) == switched
    assert after("uninstall", "--yes", "mooncake-transfer-engine-non-cuda") == switched
