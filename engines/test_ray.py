"""Ray's direct transport, between the actors of one node."""

import re
import tempfile
from pathlib import Path

import pytest

from harness import one_host, wait_until

ACTORS = Path(__file__).parent / "ray_programs/actors.py"


@pytest.fixture(scope="module")
def node(environment):
    """Gives the node's host, its variables and the directory of its logs."""
    home = Path(tempfile.mkdtemp())  # pytest's own directories are too long for Ray's sockets
    # Without this file Ray asks the clouds' metadata services where it runs, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = environment("ray").variables | {
        "HOME": home,
        "RAY_AUTH_TOKEN": "ferry-test",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,  # on Linux too, this keeps Ray from looking for a public address
    }
    command = [
        *("ray", "start", "--head", "--block", "--disable-usage-stats", "--include-dashboard=false"),
        *("--num-cpus", 0, "--object-store-memory", 100 << 20, "--temp-dir", home),
    ]
    with one_host() as host:
        process = host.start("ray", command, variables)
        wait_until("Ray has started", lambda: "Ray runtime started" in process.log, process, timeout=300)
        yield host, variables, home / "session_latest/logs"


# NVIDIA's NIXL refuses the metadata of a restarted actor.
@pytest.mark.parametrize(
    "cases", ["results-weights-pool", "killed", pytest.param("restarted", marks=pytest.mark.ferry_only)]
)
def test_actors_pass_tensors(environment, node, cases):
    ray = environment("ray")
    host, variables, logs = node
    earlier, received = set(logs.glob("worker-*")), host.received("lo")
    output = host.run("ray-driver", [ray.python, ACTORS, "127.0.0.1:6379", *cases.split("-")], variables)
    moved = int(re.search(r"^moved (\d+)$", output, re.M)[1])
    assert host.received("lo") - received < moved / 2, "the tensors did not go through shared memory"
    ray.check_library("".join(log.read_text() for log in set(logs.glob("worker-*")) - earlier))
