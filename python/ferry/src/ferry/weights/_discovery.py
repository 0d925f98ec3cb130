"""Where a member looks for the others."""

from collections.abc import Iterable
from typing import Any

from .. import _errors, _native
from .._agent import Agent
from .._waiting import Task

Seeds = str | Iterable[str]


class Discovery:
    """Seeds, and the addresses that members have left in a store.

    Of any two members the later finds the earlier there, which is enough, so none has to ask the store again.
    """

    def __init__(self, agent: Agent, name: str, seeds: Seeds, store: Any) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"ferry: expected an Agent, not {type(agent).__name__}")
        if hasattr(store, "get_group_store"):
            store = store.get_group_store()
        if store is not None and not hasattr(store, "append"):
            raise TypeError(f"ferry: expected a Store or a ProcessGroup, not {type(store).__name__}")
        if store is not None and not agent._has_credential:  # a ticket is a password, and anybody can read a store
            raise _errors.DeniedError(
                "ferry: a store cannot keep a secret: set FERRY_SECRET to the same random text for every member"
            )
        self._agent, self._name, self._store, self._key = agent, name, store, f"ferry/weights/{name}"
        self._closed = False
        self._seeds = [seeds] if isinstance(seeds, str) else list(seeds)

    def _addresses(self) -> list[str]:
        return self._agent.ticket.split("/")[1].split(",")

    def close(self) -> None:
        """Ends the search of another thread, when that next asks for seeds."""
        self._closed = True

    def check_open(self) -> None:
        if self._closed:
            raise _errors.ClosedError(f"ferry: closed: the subscriber of {self._name!r}")

    def describing(self, seeds: list[str]) -> Task:
        return Task(_native.describe(self._agent._handle, self._name, seeds))

    def seeds(self) -> list[str]:
        self.check_open()
        if self._store is None or not self._store.check([self._key]):
            return self._seeds
        own, newest_first = self._addresses(), reversed(self._store.get(self._key).decode().split())
        return [*self._seeds, *(address for address in dict.fromkeys(newest_first) if address not in own)]

    def join(self) -> list[str]:
        """Is seeds for a member, which later ones are to find."""
        if self._store is not None:
            self._store.append(self._key, "".join(f"{address}\n" for address in self._addresses()))
        return self.seeds()
