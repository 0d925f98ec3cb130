import ctypes
import importlib
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from fake_gpu import enter

import ferry


def lacks(what):
    """Skips a test for want of something on this machine. In CI it fails the test instead."""
    (pytest.fail if os.environ.get("FERRY_TEST_NO_SKIP") else pytest.skip)(f"there is no {what}")


def optional(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        lacks(name)


@pytest.fixture
def np():
    return optional("numpy")


@pytest.fixture
def torch():
    return optional("torch")


@pytest.fixture
def azurite():
    return os.environ.get("FERRY_TEST_AZURE") or lacks("Azurite, which .ci/azurite provides")


@pytest.fixture
def etcd(tmp_path):
    """Starts a real one on loopback, and returns its address."""
    program, log = os.environ.get("FERRY_TEST_ETCD") or lacks("etcd, which .ci/etcd provides"), tmp_path / "etcd.log"
    url = "http://127.0.0.1:0"
    command = [program, "--data-dir", tmp_path / "etcd", "--unsafe-no-fsync", "--enable-grpc-gateway=false"]
    command += ["--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", url]
    command += ["--initial-advertise-peer-urls", url, "--initial-cluster", f"default={url}"]
    environment = {"ETCD_UNSUPPORTED_ARCH": "arm64"}  # and none of the user's settings
    with log.open("w") as output, subprocess.Popen(command, stderr=output, env=environment) as server:
        try:
            deadline = time.monotonic() + 60
            while not (serving := re.search(r"serving insecure client requests on ([\d.]+:\d+),", log.read_text())):
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield serving[1]
        finally:
            server.kill()


@pytest.fixture
def setuptools():
    return optional("setuptools")


@pytest.fixture(scope="session")
def cc():
    if not shutil.which("cc"):
        lacks("C compiler")
    return lambda *arguments: subprocess.run(["cc", *arguments], check=True)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[3]


@pytest.fixture(scope="session")
def driver(cc, root, tmp_path_factory):
    """Once it is loaded, the fake is what the driver's name stands for in this process."""
    built, source = tmp_path_factory.mktemp("cuda") / "libcuda.so.1", root / "internal/test/cudatest/testdata/fake.c"
    cc("-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1", "-o", built, source)
    loaded = ctypes.CDLL(str(built))
    # The fake has cuFile's functions too, which a library of that name gets by depending on it.
    cc("-shared", "-Wl,-soname,libcufile.so.0,--no-as-needed", "-o", built.with_name("libcufile.so.0"), built)
    ctypes.CDLL(str(built.with_name("libcufile.so.0")))
    return loaded


@pytest.fixture
def gpu(driver):
    (gpu, mode), violation = enter(driver), ctypes.create_string_buffer(256)
    yield gpu
    gpu.call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    gpu.call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
    gpu.call("fakeViolation", violation)
    assert violation.value == b""


@pytest.fixture
def agent():
    with ferry.Agent("here") as agent:
        yield agent


@pytest.fixture
def agent_on_fabric():
    try:
        return ferry.Agent("here", settings={"FERRY_TRANSPORT": "fabric", "FERRY_FABRIC_PROVIDER": "tcp"})
    except ferry.Error as error:
        lacks(f"libfabric with its tcp provider: {error}")


@pytest.fixture
def on_nics(monkeypatch):
    """Has new agents use one-sided reads, which the tcp provider of an old libfabric cannot be trusted with."""
    if not os.environ.get("FERRY_TEST_FABRIC_READS"):
        lacks("recent libfabric, which .ci/libfabric provides")
    monkeypatch.setenv("FERRY_TRANSPORT", "fabric")
    monkeypatch.setenv("FERRY_FABRIC_PROVIDER", "tcp")


@pytest.fixture
def other():
    with ferry.Agent("there") as agent:
        yield agent


@pytest.fixture
def peer(agent, other):
    return agent.connect(other.ticket)


@pytest.fixture
def stuck(agent, other, peer):
    """A transfer that cannot end until the other agent takes its notifications."""
    peer.notify(b"")
    other.next_notification()  # a full queue is an error at an agent that has never taken one
    with other.share(other.alloc(8).all(), ferry.READ) as share:
        request = agent.prepare(agent.alloc(8).all(), peer.open(share.name).all())
        for _ in range(2):
            peer.notify(bytes(4 << 20))
        with request.start(notify=bytes(1 << 20)):
            yield request


@pytest.fixture
def program():
    """Runs Python in a new process, and returns its output. It must succeed with nothing on stderr."""

    def run(source):
        command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
