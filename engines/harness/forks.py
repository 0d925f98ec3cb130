"""Python programs that start at once, because they are forked from a process that has done their imports."""

import json
import os
import select
import socket
import subprocess
import uuid
from collections.abc import Mapping
from pathlib import Path

from .environments import Environment
from .hosts import Host
from .processes import Command, Process, wait_until


class Fork:
    """Stands for the Popen of a fork server's child. The server sends the child's ID, and then its status."""

    def __init__(self, address: Path, request: object) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(address))
            connection.sendall(json.dumps(request).encode() + b"\n")
            self._replies = connection.makefile("rb", buffering=0)
        self.pid = int(self._replies.readline())
        self._status: int | None = None

    def poll(self, timeout: float = 0) -> int | None:
        if self._status is None and select.select([self._replies], [], [], timeout)[0]:
            with self._replies:
                self._status = int(self._replies.readline())
        return self._status

    def wait(self, timeout: float = 600) -> int:
        if (status := self.poll(timeout)) is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return status


class ForkServer:
    """Runs a program such as vllm_programs/fork_server.py until the tests end."""

    def __init__(self, environment: Environment, program: Path, variables: Mapping[str, object]) -> None:
        self._environment = environment
        self._address = Path(os.environ["TMPDIR"], uuid.uuid4().hex)
        command = [environment.python, program, self._address]
        server = Process.start("fork-server", command, {**environment.variables, **variables})
        wait_until("the fork server is ready", lambda: "ready to fork" in server.log, server, timeout=900)

    def start(self, host: Host, name: str, command: Command, variables: Mapping[str, object] = {}) -> Process:
        """Is Host.start for a Python script, or a command of the environment. Imports do not see the variables."""
        request = {
            "command": [str(word) for word in (self._environment.bin / str(command[0]), *command[1:])],
            "variables": {key: str(value) for key, value in variables.items()},
            "namespace": host.namespace,
        }
        return Process(name, lambda log: Fork(self._address, request | {"log": str(log)}))
