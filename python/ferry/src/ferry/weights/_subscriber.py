"""The server's side."""

import threading
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, SupportsIndex

from .. import _errors, _lib, _native, _waiting
from .._agent import Agent
from .._handle import Resource
from .._waiting import Task
from . import _reports
from ._discovery import Discovery, Seeds
from ._layouts import Layout
from ._model import Model
from ._reports import Tensor

# In seconds: how often one that is no member reads the store again, and how long a new one looks for the shapes.
_STORE_POLL = 0.5
_FIRST_LOOK = 0.5


class Update(NamedTuple):
    """Describes the version that the tensors now hold.

    Attributes:
        step: The number that it was published with.
        bytes: How many were fetched.
        publisher_bytes: How many of those came from the trainer, and not from other subscribers.
        fallback: Why another subscriber was passed over, if one was.
    """

    step: int
    bytes: int
    publisher_bytes: int
    fallback: str | None


def _update(report: int) -> Update:
    with _reports.closing(report):
        step, moved, direct = (
            _native.get_number(report, which) for which in (_native.STEP, _native.MOVED, _native.FROM_PUBLISHER)
        )
        return Update(step, moved, direct, _lib.text(report, _native.FALLBACK) or None)


def _wanted(step: SupportsIndex | None) -> int:
    if step is not None and _lib.int64(step) < 0:
        raise _errors.RangeError(f"ferry: a step cannot be {step}")
    return _native.NEWER if step is None else _lib.int64(step)


def _deadline(timeout: float | None) -> float:
    return time.monotonic() + _waiting.seconds(timeout)


def _describe(discovery: Discovery, deadline: float) -> dict[str, Tensor]:
    while True:
        with discovery.describing(seeds := discovery.seeds()) as task:
            while discovery.seeds() == seeds:
                left = deadline - time.monotonic()
                if _waiting.wait(task._handle, min(left, _STORE_POLL)) != _native.PENDING or left <= _STORE_POLL:
                    return _reports.tensors(task.result(0))


async def _describe_async(discovery: Discovery) -> dict[str, Tensor]:
    while True:
        with discovery.describing(seeds := discovery.seeds()) as task:
            while discovery.seeds() == seeds:
                if await _waiting.wait_async(task._handle, _STORE_POLL) != _native.PENDING:
                    return _reports.tensors(task.result(0))


def describe(
    agent: Agent, name: str, *, seeds: Seeds = (), store: Any = None, timeout: float | None = None
) -> dict[str, Tensor]:
    """Returns the published tensors by name, once it has found the trainer or a subscriber that has had a version."""
    return _describe(Discovery(agent, name, seeds, store), _deadline(timeout))


async def describe_async(agent: Agent, name: str, *, seeds: Seeds = (), store: Any = None) -> dict[str, Tensor]:
    """Is describe for asyncio."""
    return await _describe_async(Discovery(agent, name, seeds, store))


class Subscriber:
    """One rank of a server. It keeps the tensors, fills them on each update, and passes their bytes on to others.

    They are tensors, arrays or DTensors by name, in host or GPU memory, and may be only some of those published.
    Tied ones are read once. Each that is not a DTensor is whole, unless its name matches a key of shards, in which *
    stands for any text. The first key that matches gives its Shard, Box, Fused or Experts. A name, shape or dtype that
    is not as published is an error before any byte moves.

    An update writes straight into the tensors, and if it fails midway it raises TornError. With second_copy, a version
    lands in host memory of the same size, and is copied to the tensors once it is whole.
    With mappable, subscribers on this host copy from GPU to GPU: see Agent.share.
    """

    def __init__(
        self,
        agent: Agent,
        name: str,
        tensors: Mapping[str, Any],
        *,
        shards: Mapping[str, Layout] | None = None,
        seeds: Seeds = (),
        store: Any = None,
        second_copy: bool = False,
        mappable: bool = False,
    ) -> None:
        self._discovery = Discovery(agent, name, seeds, store)
        self._agent, self._name, self._second_copy, self._mappable = agent, name, second_copy, mappable
        self._model = Model(agent, tensors, shards)
        # It joins only once it knows the whole shapes, and an uneven Shard may have to wait for the trainer for those.
        self._member: Resource | None = None
        self._lock = threading.RLock()  # for joining and closing
        with ExitStack() as on_failure:
            on_failure.callback(self._model.close)
            self._model.check_writable()
            if self._model.needs_shapes:
                with suppress(_errors.Error):  # which update will meet again
                    self._joined(_deadline(_FIRST_LOOK))
            else:
                self._join(None)
            on_failure.pop_all()

    def _join(self, published: Mapping[str, Tensor] | None) -> int:
        with self._lock:
            self._discovery.check_open()
            if self._member is None:
                with self._model.native(published) as model:
                    options = self._discovery.join(), self._second_copy, self._mappable
                    task = Task(_native.subscriber_new(self._agent._handle, self._name, model._handle, *options))
                    self._member = Resource(task.result(None))
            return self._member._handle

    def _joined(self, deadline: float) -> int:
        _lib.check_process()
        if self._member:
            return self._join(None)
        return self._join(_describe(self._discovery, deadline))

    async def _joined_async(self) -> int:
        _lib.check_process()
        if self._member:
            return self._join(None)
        return self._join(await _describe_async(self._discovery))

    @property
    def step(self) -> int | None:
        """The version that the tensors hold. It is None before the first, and while they are torn."""
        step = _native.get_number(self._member._handle, _native.STEP) if self._member else -1
        return None if step < 0 else step

    def update(self, step: SupportsIndex | None = None, *, timeout: float | None = None) -> Update:
        """Waits for a newer version, or for one of at least that step, and puts it in the tensors.

        Nothing may use them meanwhile. Work on PyTorch's current stream ends first. However it ends, Ferry no longer
        writes to them, and step says what they hold. After a failure, the next update fetches only what is missing.
        """
        wanted, deadline = _wanted(step), _deadline(timeout)
        handle = self._joined(deadline)
        self._model.settle(deadline - time.monotonic())
        return _update(Task(_native.update(handle, wanted)).result(deadline - time.monotonic()))

    async def update_async(self, step: SupportsIndex | None = None) -> Update:
        """Is update for asyncio. With second_copy it blocks the loop for the last copy, so no coroutine sees a mix."""
        wanted, handle = _wanted(step), await self._joined_async()
        if not self._second_copy:
            await self._model.settle_async()
            return _update(await Task(_native.update(handle, wanted)).result_async())
        while step is None or (held := self.step) is None or held < wanted:
            await self.next_step_async()
            update = self.update()  # not to that step, which is below the one held if the trainer has restarted
            if update.step >= wanted:
                return update
        return self.update(step)

    async def updates(self) -> AsyncIterator[Update]:
        """Yields after each update, and does not begin the next until it is asked for it."""
        while True:
            yield await self.update_async()

    def next_step(self, timeout: float | None = None) -> int:
        """Waits for a newer version without touching the tensors, and returns its step. Then pause, and update.

        With second_copy it has fetched the version too, so that the pause is short.
        """
        deadline = _deadline(timeout)
        return _update(Task(_native.await_version(self._joined(deadline))).result(deadline - time.monotonic())).step

    async def next_step_async(self) -> int:
        """Is next_step for asyncio."""
        return _update(await Task(_native.await_version(await self._joined_async())).result_async()).step

    def invalidate(self) -> None:
        """Comes before anything else changes the tensors. They are not passed on until an update has filled them."""
        if self._member:
            _native.invalidate(self._member._handle)

    def close(self) -> None:
        """Leaves, and lets go of the tensors. A second call does nothing."""
        if _native.forked():  # where another thread may have held the lock
            return
        with self._lock, ExitStack() as closing:
            self._discovery.close()
            closing.callback(self._model.close)
            if self._member:
                self._member.close()

    async def close_async(self) -> None:
        """Is close, and lets the loop run meanwhile."""
        try:
            if self._member:
                await self._member.close_async()
        finally:
            self.close()

    def __enter__(self) -> "Subscriber":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> "Subscriber":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()

    def __repr__(self) -> str:
        return f"<ferry.weights.Subscriber of {self._name!r}>"
