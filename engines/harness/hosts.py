"""Network namespaces that stand for hosts."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .processes import Command, Process, kill_all, wait_until

# What the drop-in for Mooncake needs between hosts.
SECRET = {"FERRY_SECRET": "the same on every host"}


class Host:
    """A network namespace, in which every port is free. Closing it kills all that runs there."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.on_close = contextlib.ExitStack()
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec sleep infinity"],
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout
        with self._holder.stdout as output:
            assert output.readline(), "a network namespace could not be made"
        self.namespace = f"/proc/{self._holder.pid}/ns/net"

    def close(self) -> None:
        self.on_close.close()
        # Holding the namespace open keeps its number from being given to another.
        with open(self.namespace) as namespace:
            identity = os.fstat(namespace.fileno())
            kill_all(lambda pid: os.path.samestat(os.stat(f"/proc/{pid}/ns/net"), identity))
        self._holder.wait()

    def start(
        self, name: str, command: Command, variables: Mapping[str, object] = {}, cwd: Path | None = None
    ) -> Process:
        return Process.start(name, ["nsenter", f"--net={self.namespace}", *command], variables, cwd)

    def run(self, name: str, command: Command, variables: Mapping[str, object] = {}, timeout: float = 600) -> str:
        """Runs a command that must succeed, and returns its output."""
        process = self.start(name, command, variables)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        assert status == 0, f"{name} ended with {status}"
        return process.log

    def connect(self, port: int, timeout: float = 300) -> socket.socket:
        """Connects to a port of this host's loopback."""

        def inside() -> socket.socket:
            with open(self.namespace) as namespace:
                os.setns(namespace, os.CLONE_NEWNET)
            return socket.create_connection(("127.0.0.1", port), timeout)

        with ThreadPoolExecutor(1) as thread:  # only this thread changes its namespace
            return thread.submit(inside).result()

    def send(self, port: int, path: str, body: object = None, timeout: float = 300) -> http.client.HTTPConnection:
        """Sends a GET, or a POST of JSON, and does not wait. Closing the result aborts the request."""
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.sock = self.connect(port, timeout)
        if body is None:
            connection.request("GET", path)
        else:
            connection.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
        return connection

    def request(self, port: int, path: str, body: object = None, timeout: float = 300) -> tuple[int, str]:
        """Returns the status and the text of the reply."""
        with contextlib.closing(self.send(port, path, body, timeout)) as connection:
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def json(self, port: int, path: str, body: object = None, timeout: float = 300) -> Any:
        """Returns the reply to a request that must succeed."""
        status, text = self.request(port, path, body, timeout)
        assert status == 200, f"{path} on port {port} answered {status}: {text}"
        return json.loads(text)

    def await_http(self, process: Process, port: int, path: str = "/health") -> None:
        """Waits until a server answers with 200."""

        def answers() -> bool:
            try:
                return self.request(port, path)[0] == 200
            except ConnectionError:
                return False

        wait_until(f"{process.name} answers", answers, process, timeout=900)

    def received(self, interface: str) -> int:
        """Counts the bytes that have arrived on "lo" or "eth0", which tells TCP from shared memory."""
        for line in Path(f"/proc/{self._holder.pid}/net/dev").read_text().splitlines():
            name, _, counters = line.partition(":")
            if name.strip() == interface:
                return int(counters.split()[0])
        raise LookupError(f"{self.address} has no interface {interface}")

    def limit_rate(self, bytes_per_second: int) -> None:
        """Slows down what this host sends on eth0."""
        limit = f"qdisc replace dev eth0 root tbf rate {bytes_per_second}bps burst 16k limit 1m"
        subprocess.run(["nsenter", f"--net={self.namespace}", "tc", *limit.split()], check=True)

    def _ip(self, arguments: str) -> None:
        subprocess.run(["nsenter", f"--net={self.namespace}", "ip", *arguments.split()], check=True)

    def _join(self, other: "Host") -> None:
        self._ip(f"link add eth0 type veth peer name eth0 netns {other._holder.pid}")
        for host in self, other:
            host._ip(f"address add {host.address}/24 dev eth0")
            host._ip("link set eth0 up")


def one_host() -> contextlib.AbstractContextManager[Host]:
    """Makes a host that has only loopback."""
    return contextlib.closing(Host("127.0.0.1"))


@contextlib.contextmanager
def two_hosts() -> Iterator[tuple[Host, Host]]:
    """Makes two hosts, each with an eth0 that leads only to the other."""
    with contextlib.closing(Host("10.77.0.1")) as first, contextlib.closing(Host("10.77.0.2")) as second:
        first._join(second)
        yield first, second
