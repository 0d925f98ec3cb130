"""The drop-in beside NVIDIA's wheels, which are the reference for its API."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import Environment, wait_until
from harness.environments import prepared

pytestmark = pytest.mark.ferry_only

HERE = Path(__file__).parent
MISMATCH = "both sides must run the same"


@pytest.fixture(scope="module")
def nvidia(tmp_path_factory):
    return Environment("nixl", tmp_path_factory.mktemp("nvidia"))


@pytest.mark.plain
def test_the_drop_ins_tests_describe_nixl(nvidia, host):
    tests = HERE.parent / "python/nixl"
    command = [nvidia.python, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--confcutdir", tests, tests]
    assert re.search(r"\d+ passed, \d+ skipped, \d+ xfailed", host.run("pytest", command))


@pytest.mark.plain
def test_names_and_signatures_are_nixls(nvidia, environment, host):
    def surface(where):
        output = host.run("surface", [where.python, HERE / "surface.py", "nixl"])
        where.check_library(output)
        return json.loads(re.search(r"^surface (.*)", output, re.M)[1])

    theirs, ours = surface(nvidia), surface(environment("nixl"))
    assert len(theirs) > 500
    assert theirs.keys() - ours.keys() == set()
    # test_bindings.py calls the overloads, which have no one signature.
    different = {name.partition(":")[2] for name, value in theirs.items() if value not in (None, ours[name])}
    assert different == {"HAVE_UCX_GPU_DEVICE_API"}


def test_each_side_of_a_mixed_pair_says_so(nvidia, environment, host, tmp_path):
    program = HERE / "nixl_programs/mixed.py"
    ours = host.start("ferry", [environment("nixl").python, program, tmp_path, "ferry", "nixl", 7001, 7002])
    theirs = host.start("nixl", [nvidia.python, program, tmp_path, "nixl", "ferry", 7002, 7001])
    wait_until("both have tried", lambda: "fetching" in ours.log and "fetching" in theirs.log, ours, theirs)

    for call in ("add_remote_agent", "deserialize_descs", "loads"):
        assert re.search(rf"{call} raised nixlMismatchError: .*other agent runs NIXL .*{MISMATCH}", ours.log)
    assert re.search(rf"agent 'runs Ferry .*{MISMATCH}.*\nadd_remote_agent raised nixlMismatchError", theirs.log)
    assert re.search(rf"deserialize_descs raised .*other agent runs Ferry .*{MISMATCH}", theirs.log)
    assert re.search(r"loads raised .*ferry_nixl", theirs.log)
    for words in (f"as one that runs NIXL does, and {MISMATCH}", "the other end is not a Ferry agent"):
        wait_until(f"Ferry logs {words!r}", lambda words=words: words in ours.log, ours, theirs)


WHICH = """
import importlib, importlib.metadata as metadata, nixl
makers = {importlib.import_module(name + "._api").nixl_agent.__module__ for name in ("nixl", "nixl_cu13")}
providers = ["nixl", *metadata.packages_distributions()["nixl"]]
print(*makers, *{metadata.version(provider) for provider in providers})
"""
EXPERT_PARALLEL = """
try:
    import nixl_ep
    print(nixl_ep.Buffer)
except ImportError as error:  # it needs NVIDIA's driver
    print(error)
"""


def test_one_command_switches_either_way_and_no_reinstall_mixes_them(tmp_path):
    image = Environment("nixl", tmp_path)
    nvidias = sorted((prepared("environments/nixl") / "wheels").glob("*.whl"))
    ferrys = "--no-index", "--find-links", prepared("wheels"), "ferry-nixl"

    def python(*arguments):
        return subprocess.check_output([image.python, *arguments], cwd=tmp_path, text=True)

    def after(*pip):
        python("-m", "pip", *pip)
        python("-m", "pip", "check")
        return python("-c", WHICH).split()

    # Both go in one directory, as in an image.
    original = after("install", "--no-deps", "--ignore-installed", *nvidias)
    expert_parallel = python("-c", EXPERT_PARALLEL)
    assert original == ["nixl_cu13._api", nvidias[0].name.split("-")[1]]

    switched = after("install", *ferrys)
    assert switched == ["ferry_nixl._api", next(prepared("wheels").glob("ferry_nixl-*")).name.split("-")[1]]
    assert switched[1].split(".")[:2] == original[1].split(".")[:2], "Ferry has the API of another release of NIXL"
    assert python("-c", "import nixl_cu12._api as api; print(api.__name__)") == "ferry_nixl._api\n"
    assert python("-c", EXPERT_PARALLEL) == expert_parallel
    assert after("install", "--no-deps", "--force-reinstall", *nvidias) == switched
    assert after("install", "--no-deps", "--force-reinstall", *ferrys) == switched

    assert after("uninstall", "--yes", "ferry-nixl") == original
    assert after("install", *ferrys) == switched
    assert after("uninstall", "--yes", "nixl", "nixl-cu12", "nixl-cu13") == switched
