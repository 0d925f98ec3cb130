"""Lets ranks find each other through a store of torch.distributed."""

import ipaddress
import json
import secrets
import socket
import time
from typing import Any

from . import _errors

POLL = 0.01  # a store's own wait is deaf to Ctrl-C, and would block an event loop


class Meeting:
    """Rank 0 puts its address in the store. The ranks' nth meetings at a store go together.

    Anybody who can reach a store can read it. So ranks that have no credential of their own get a secret from it
    only if they are on one host, and meet on loopback.
    """

    def __init__(self, store: Any, rank: int, has_credential: bool, advertised: str, timeout: float) -> None:
        self._store, self._has_credential = store, has_credential
        self._deadline = time.monotonic() + timeout
        self._key = f"ferry/group/{store.add(f'ferry/group/joins/{rank}', 1)}"
        self._reservation: socket.socket | None = None
        self.root, self.secret = "", ""
        if rank == 0:
            self._announce(advertised)

    def _announce(self, advertised: str) -> None:
        host = (advertised or self._own_host()) if self._has_credential else "127.0.0.1"
        self._reservation = _reserve_port(host or _host_of(self._store))
        entry = {"host": host, "port": self._reservation.getsockname()[1], "machine": socket.gethostname()}
        self._store.set(self._key, json.dumps(entry | {"secret": "" if self._has_credential else secrets.token_hex()}))

    def _own_host(self) -> str:
        """Returns "" if the store is served from this host, since each rank then has its own name for it."""
        if not (server := _host_of(self._store)):
            return socket.gethostname()
        family, kind, _, _, address = socket.getaddrinfo(server, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # which only chooses a route
            local: str = probe.getsockname()[0]
        return "" if local == address[0] or ipaddress.ip_address(local).is_loopback else local

    def left(self) -> float:
        return max(self._deadline - time.monotonic(), POLL)

    def found(self) -> bool:
        """Reports whether rank 0 has come, and if so sets root and secret."""
        if not self._store.check([self._key]):
            if time.monotonic() >= self._deadline:
                raise _errors.PeerLostError(f"ferry: join: timed out: rank 0 never set {self._key} in the store")
            return False
        entry = json.loads(self._store.get(self._key))
        if not self._has_credential and not entry["secret"]:
            raise _errors.DeniedError("ferry: join: rank 0 has a secret or TLS: set FERRY_SECRET here too")
        if entry["secret"] and self._has_credential:
            raise _errors.DeniedError("ferry: join: rank 0 has no secret: set FERRY_SECRET there too")
        if entry["secret"] and entry["machine"] != socket.gethostname():
            raise _errors.DeniedError(
                "ferry: join: rank 0 is on another host, and a store cannot keep a secret: "
                "set FERRY_SECRET to the same random text on every rank"
            )
        host = entry["host"] or _host_of(self._store)
        self.root, self.secret = f"[{host}]" if ":" in host else host, entry["secret"]
        self.root += f":{entry['port']}"
        return True

    def close(self) -> None:
        if self._reservation is not None:
            self._reservation.close()


def _host_of(store: Any) -> str:
    """Returns the host that serves a TCPStore, or "" for another kind."""
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return str(getattr(store, "host", "")).strip("[]")


def _reserve_port(host: str) -> socket.socket:
    """Returns a socket that never listens. The kernel then gives its port to nobody who asks for any, but libferry can
    still listen there."""
    reservation = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("", 0))
    return reservation


def first_host(advertised: str) -> str:
    """Returns the first host of FERRY_ADVERTISE, without its port."""
    first = [*advertised.replace(",", " ").split(), ""][0]
    if first.startswith("["):
        return first[1:].partition("]")[0]
    return first.partition(":")[0] if first.count(":") == 1 else first
