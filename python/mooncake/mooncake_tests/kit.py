"""Engines in this process, and in others that can be frozen."""

import ast
import ctypes
import mmap
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from mooncake.engine import TransferEngine


def eventually(condition: Callable[[], object]) -> object:
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def start() -> TransferEngine:
    engine = TransferEngine()
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
    return engine


def name_of(engine: TransferEngine) -> str:
    return f"127.0.0.1:{engine.get_rpc_port()}"


def shared(path: Path) -> mmap.mmap:
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


class Peer:
    """A process with an engine, and a registered buffer that the test sees even while that process is frozen."""

    def __init__(self, path: Path, content: bytes) -> None:
        path.write_bytes(content)
        self.memory = shared(path)
        self._process = subprocess.Popen(
            [sys.executable, __file__, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self.name, self.base = self.ask("name_of(engine), base")

    def tell(self, expression: str) -> None:
        print(expression, file=self._process.stdin)

    def answer(self):
        return ast.literal_eval(self._process.stdout.readline())

    def ask(self, expression: str):
        self.tell(expression)
        return self.answer()

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        self.await_frozen()

    def await_frozen(self) -> None:
        assert os.WIFSTOPPED(os.waitpid(self._process.pid, os.WUNTRACED)[1])

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        with self._process:
            self._process.kill()


def interrupted(call: Callable[[], object]) -> bool:
    """Reports whether Ctrl-C, a little later, ends the call."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        call()
    except KeyboardInterrupt:
        return True
    return False


if __name__ == "__main__":
    engine, memory = start(), shared(Path(sys.argv[1]))
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    assert engine.register_memory(base, len(memory)) == 0
    for line in sys.stdin:
        print(repr(eval(line)), flush=True)
