"""Helpers for the tests."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from nixl import nixl_agent, nixl_agent_config, nixl_xfer_handle

ON_NIXL = nixl_agent.__module__.startswith("nixl_cu")
TIMEOUT = 30.0

T = TypeVar("T")
Bytes = npt.NDArray[np.uint8]


def noise(seed: int, *shape: int) -> Bytes:
    return np.random.default_rng(seed).integers(1, 256, shape, np.uint8)


def row(array: npt.NDArray[Any]) -> tuple[int, int, int]:
    return array.ctypes.data, array.nbytes, 0


def register(agent: nixl_agent, *arrays: npt.NDArray[Any]) -> Any:
    return agent.register_memory([(*row(array), "") for array in arrays], "DRAM")


def eventually(condition: Callable[[], T], timeout: float = TIMEOUT, pause: float = 0.0005) -> T:
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(pause)
    return value


def finish(agent: nixl_agent, handle: nixl_xfer_handle, pause: float = 0.0005) -> None:
    eventually(lambda: agent.check_xfer_state(handle) == "DONE", pause=pause)


def run(agent: nixl_agent, handle: nixl_xfer_handle) -> None:
    assert agent.transfer(handle) in ("PROC", "DONE")
    finish(agent, handle)


def prepare(
    agent: nixl_agent, operation: str, local: Bytes, remote: Any, owner: Any, kind: str = "DRAM", message: bytes = b""
) -> nixl_xfer_handle:
    """Prepare a transfer of one pair. The remote is an array or a descriptor."""
    here: Any = agent.get_xfer_descs([row(local)], "DRAM")
    there: Any = agent.get_xfer_descs([remote if isinstance(remote, tuple) else row(remote)], kind)
    return agent.initialize_xfer(operation, here, there, owner, message)


class Pair:
    """Two agents with memory, of which one has added the other."""

    def __init__(self) -> None:
        self.here, self.there = np.zeros((4, 100), np.uint8), noise(1, 4, 100)
        self.agent: Any = nixl_agent("agent", nixl_agent_config(capture_telemetry=True))
        self.owner: Any = nixl_agent("owner")
        register(self.agent, self.here)
        self.registered = register(self.owner, self.there)
        assert self.agent.add_remote_agent(self.owner.get_agent_metadata()) == b"owner"

    def read(self, message: bytes = b"") -> Any:
        return prepare(self.agent, "READ", self.here, self.there, "owner", message=message)


def collect(agent: nixl_agent, count: int) -> dict[str, list[bytes]]:
    """Poll get_new_notifs until that many have come."""
    seen: dict[str, list[bytes]] = {}

    def enough() -> bool:
        for sender, messages in agent.get_new_notifs().items():
            seen.setdefault(sender, []).extend(messages)
        return sum(map(len, seen.values())) >= count

    eventually(enough)
    return seen


def open_files() -> list[str]:
    """Return what each of the process's descriptors stands for."""
    targets = []
    for number in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            targets.append(os.readlink(f"/proc/self/fd/{number}"))
    return targets


def python(*scripts: str, interpreter: Any = sys.executable, stdin: bytes = b"") -> str:
    """Run the scripts in one new process, and return what it printed."""
    command = [interpreter, "-u", "-c", "\n".join(map(textwrap.dedent, scripts))]
    return subprocess.check_output(command, input=stdin, timeout=4 * TIMEOUT).decode()


def receive(pipe: Connection) -> Any:
    assert pipe.poll(TIMEOUT), "the other process has sent nothing"
    return pipe.recv()


@contextmanager
def child(main: Callable[..., None], *args: Any) -> Iterator[tuple[Connection, Any]]:
    """Run main(pipe, *args) in a process of its own, which is killed afterwards."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=main, args=(theirs, *args), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours, process
    finally:
        process.kill()
        process.join()
        ours.close()


@contextmanager
def frozen(process: Any) -> Iterator[None]:
    os.kill(process.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


def serve_pool(pipe: Connection, size: int) -> None:
    """Register noise(1, size), and then make no call of the agent."""
    agent, pool = nixl_agent("server", nixl_agent_config()), noise(1, size)
    register(agent, pool)
    pipe.send((agent.get_agent_metadata(), row(pool)))
    pipe.recv()
