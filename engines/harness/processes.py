"""Processes, their logs, and waiting for them."""

import contextlib
import itertools
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self

from .environments import prepared

type Command = Sequence[str | int | Path]

# In seconds. It is longer than the peer timeout that Ferry has outside the drop-in.
STALL = 15

# Those whose logs a failure prints: all that have run during the current test.
recent: list["Process"] = []
_numbers = itertools.count(1)


def wait_until[T](what: str, condition: Callable[[], T | None], *watched: "Process", timeout: float = 120) -> T:
    """Returns the condition's first true result. It fails at once if a watched process ends."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        for process in watched:
            assert process.running, f"{process.name} ended with {process.wait()} while waiting until {what}"
        assert time.monotonic() < deadline, f"waited {timeout} s until {what}"
        time.sleep(0.2)
    return result


def signal_all(belongs: Callable[[int], bool], number: signal.Signals) -> bool:
    """Signals the living processes that belong, and reports whether there were any."""

    def living() -> Iterator[int]:
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                status = (entry / "status").read_text()
                ended = "\nState:\tZ" in status and "\nThreads:\t1\n" in status
                if not ended and belongs(int(entry.name)):
                    yield int(entry.name)

    pids = list(living())
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    return bool(pids)


def kill_all(belongs: Callable[[int], bool]) -> None:
    """Kills the processes that belong, and waits until they have released their ports and memory."""
    wait_until("the killed processes have ended", lambda: not signal_all(belongs, signal.SIGKILL))


class Child(Protocol):
    """The part of Popen that a Process needs."""

    pid: int

    def poll(self) -> int | None: ...
    def wait(self, timeout: float = ...) -> int: ...


class Process:
    """A command in a session of its own, with its output in a log. Host.start and ForkServer.start make one."""

    def __init__(self, name: str, start: Callable[[Path], Child]) -> None:
        self.name = name
        self.log_path = prepared("logs") / f"{next(_numbers):03}-{name}.log"
        self._child = start(self.log_path)
        self.pid = self._child.pid
        recent.append(self)

    @classmethod
    def start(cls, name: str, command: Command, variables: Mapping[str, object], cwd: Path | None = None) -> Self:
        def popen(log_path: Path) -> Child:
            with log_path.open("w") as log:
                return subprocess.Popen(
                    [str(word) for word in command],
                    env=os.environ | {key: str(value) for key, value in variables.items()},
                    cwd=cwd or os.environ["TMPDIR"],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )

        return cls(name, popen)

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def wait(self, timeout: float = 600) -> int:
        return self._child.wait(timeout)

    def kill(self) -> None:
        """Ends it and its workers with SIGKILL."""
        kill_all(self._owns)
        self._child.wait()

    @contextlib.contextmanager
    def stalled(self, seconds: float = STALL) -> Iterator[None]:
        """Stops it and its workers for the block, and for some seconds more."""
        signal_all(self._owns, signal.SIGSTOP)
        try:
            yield
            time.sleep(seconds)
        finally:
            signal_all(self._owns, signal.SIGCONT)

    def _owns(self, pid: int) -> bool:
        return os.getsid(pid) == self.pid
