"""The trainer's side."""

import logging
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, SupportsIndex

from .. import _errors, _lib, _native
from .._agent import Agent
from .._handle import Resource
from .._waiting import Task
from . import _pieces, _reports
from ._discovery import Discovery, Seeds
from ._files import Location, opening, tensors_of
from ._layouts import Layout
from ._model import Model

_logger = logging.getLogger("ferry")


class Report(NamedTuple):
    """Says what has become of a version. Subscribers go by the names of their agents.

    Attributes:
        updated: Those that have it.
        failed: Those that have died, have left or have refused it, each with the cause.
        publisher_bytes: How many they have read from the trainer's ranks.
    """

    updated: list[str]
    failed: dict[str, _errors.Error]
    publisher_bytes: int


def _failure(entry: int) -> _errors.Error | None:
    status = _native.get_number(entry, _native.CAUSE)
    return _errors.of_status(status, _lib.text(entry, _native.REASON)) if status else None


class Version(Resource):
    """The tensors, lent to the subscribers. Closing it takes them back at once, whatever the subscribers do."""

    def __init__(self, handle: int, publisher: "Publisher") -> None:
        super().__init__(handle)
        self._publisher = publisher
        self._step = _native.get_number(handle, _native.STEP)

    @property
    def step(self) -> int:
        """The number that it was published with."""
        return self._step

    def wait(self, timeout: float | None = None, *, subscribers: SupportsIndex = 1) -> Report:
        """Waits until every subscriber has the version or has failed, and there have been at least that many.

        Those that have failed are in the report, and in a warning. A TimeoutError names those that are late, and the
        version stays lent. Every rank of the trainer waits, or it would take its part back too early.
        """
        return self._report(Task(_native.await_subscribers(self._handle, subscribers)).result(timeout))

    async def wait_async(self, *, subscribers: SupportsIndex = 1) -> Report:
        """Is wait for asyncio."""
        return self._report(await Task(_native.await_subscribers(self._handle, subscribers)).result_async())

    def _report(self, handle: int) -> Report:
        with _reports.closing(handle):
            entries = list(_reports.entries(handle, _failure))
            sent = _native.get_number(handle, _native.FROM_PUBLISHER)
        failed = {name: error for name, error in entries if error}
        for name, error in failed.items() if self._publisher._rank == 0 else ():
            _logger.warning("%r has not got step %d of %r: %s", name, self._step, self._publisher._name, error)
        return Report([name for name, error in entries if not error], failed, sent)

    def __repr__(self) -> str:
        return f"<ferry.weights.Version {self._step} of {self._publisher._name!r}>"


def _place_in_torch(agent: Agent) -> tuple[int, int, str]:
    """Returns this rank, their number and the ticket of rank 0. It is a collective."""
    distributed, tickets = sys.modules["torch.distributed"], [agent.ticket]
    distributed.broadcast_object_list(tickets, src=0)
    return distributed.get_rank(), distributed.get_world_size(), tickets[0]


class Publisher(Resource):
    """One rank of a trainer. It keeps the tensors, and each version is what they hold when it is published.

    They are tensors, arrays or DTensors by name, in host or GPU memory. One that is not a DTensor is whole, unless
    shards says otherwise: see Subscriber. Or give the location of safetensors files, as for load. Those in a bucket are
    read into memory now, once.

    Every rank gives its rank and the number of ranks, and needs a way to find rank 0. With DTensors all three come from
    torch.distributed by default, and every rank of its default group must then make its Publisher at the same point.

    Only what has changed is sent. To find that, host memory is hashed for each version, and GPU memory too with
    hash_gpu. Tensors that match a pattern in frozen must never change, and are neither hashed nor sent again.
    With mappable, subscribers on this host copy from GPU to GPU: see Agent.share.
    """

    def __init__(
        self,
        agent: Agent,
        name: str,
        tensors: Mapping[str, Any] | Location,
        *,
        shards: Mapping[str, Layout] | None = None,
        rank: int | None = None,
        ranks: int | None = None,
        seeds: Seeds = (),
        store: Any = None,
        frozen: str | Iterable[str] = (),
        hash_gpu: bool = False,
        mappable: bool = False,
    ) -> None:
        discovery, first = Discovery(agent, name, seeds, store), []
        if (rank is None) != (ranks is None):
            raise _errors.InvalidError("ferry: rank and ranks go together")
        if rank is None and isinstance(tensors, Mapping) and any(map(_pieces.is_dtensor, tensors.values())):
            rank, ranks, ticket = _place_in_torch(agent)
            first = [ticket] if rank else []
        elif ranks is not None and not 0 <= (rank or 0) < ranks:
            raise _errors.RangeError(f"ferry: there is no rank {rank} among {ranks}")
        self._agent, self._name, self._rank = agent, name, rank or 0
        with ExitStack() as parts:
            if isinstance(tensors, str | os.PathLike):
                if shards:
                    raise _errors.InvalidError("ferry: files hold whole tensors, so shards does not apply to them")
                self._tensors, in_bucket = None, "://" in os.fspath(tensors)
                model = parts.enter_context(Resource(opening(agent, tensors, in_memory=in_bucket).result(None)))
                names, frozen = list(tensors_of(model)), "*"
            else:
                self._tensors = parts.enter_context(closing(Model(agent, tensors, shards)))
                model, names = parts.enter_context(self._tensors.native(None)), self._tensors.names
            unchanging = _pieces.matching([frozen] if isinstance(frozen, str) else frozen, names)
            options = [*first, *discovery.join()], self._rank, ranks or 1, unchanging, hash_gpu, mappable
            super().__init__(_native.publisher_new(agent._handle, name, model._handle, *options))
            self._parts = parts.pop_all()

    def publish(self, step: SupportsIndex, *, timeout: float | None = None) -> Version:
        """Lends the tensors as a version, and they must not change until that is closed. It waits for no peer.

        Every rank gives the same step, which is greater than the last. Work on PyTorch's current stream ends first.
        """
        if self._tensors:
            self._tensors.settle(timeout)
        return Version(Task(_native.publish(self._handle, step)).result(timeout), self)

    async def publish_async(self, step: SupportsIndex) -> Version:
        """Is publish for asyncio."""
        if self._tensors:
            await self._tensors.settle_async()
        return Version(await Task(_native.publish(self._handle, step)).result_async(), self)

    def close(self) -> None:
        """Closes its version, if one is open, and lets go of the tensors."""
        try:
            self._close()
        finally:
            self._parts.close()

    def __repr__(self) -> str:
        return f"<ferry.weights.Publisher of {self._name!r}>"
