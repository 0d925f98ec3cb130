"""The two ways to wait: blocking a thread, and in an event loop."""

import math
import time
import weakref
from typing import TYPE_CHECKING

from . import _errors, _native
from ._handle import Handle, Resource

if TYPE_CHECKING:
    import asyncio

# Python runs its signal handlers only between calls, so a blocking wait comes back this often.
_SLICE = 0.05


def seconds(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    if math.isnan(timeout):
        raise _errors.RangeError("ferry: the timeout is not a number")
    return timeout


def wait(handle: int, timeout: float | None) -> int:
    """Is ferry_wait, for seconds, and open to signals."""
    left = seconds(timeout)
    deadline = time.monotonic() + left
    while (status := _native.wait(handle, int(max(0, min(left, _SLICE)) * 1e9))) == _native.PENDING:
        if (left := deadline - time.monotonic()) <= 0:
            break
    return status


async def wait_async(handle: int, timeout: float | None = None) -> int:
    deadline = time.monotonic() + seconds(timeout)
    while (status := _native.wait(handle, 0)) == _native.PENDING:
        if (left := deadline - time.monotonic()) <= 0:
            break
        await _wait_for_wake_up(handle, left)
    return status


class Task(Resource):
    """A call that is waiting on the network. Closing it ends it, and closes whatever it has made."""

    def result(self, timeout: float | None) -> int:
        with self:
            wait(self._handle, timeout)
            return self._finish()

    async def result_async(self) -> int:
        with self:
            await wait_async(self._handle)
            return self._finish()

    def _finish(self) -> int:
        try:
            return _native.finish(self._handle)
        finally:
            self._finalizer.detach()


class _Queue(Handle):
    """Wakes all the coroutines of one event loop, through one descriptor."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        handle, descriptor = _native.queue_new()
        super().__init__(handle)
        self.waiters: dict[int, set[asyncio.Future[None]]] = {}
        loop.add_reader(descriptor, self._wake)  # the loop holds this queue until it is closed

    def _wake(self) -> None:
        for handle in _native.queue_take(self._handle):
            for future in self.waiters.get(handle, ()):
                _wake_up(future)


def _wake_up(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


_queues: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Queue]]" = weakref.WeakKeyDictionary()


async def _wait_for_wake_up(handle: int, within: float) -> None:
    """Returns once the handle may be done, or the time has passed."""
    import asyncio  # which is slow to import, and most programs never need

    loop = asyncio.get_running_loop()
    queue = _queues[loop]() if loop in _queues else None
    if queue is None:
        queue = _Queue(loop)
        _queues[loop] = weakref.ref(queue)
    _native.queue_watch(queue._handle, handle)
    future: asyncio.Future[None] = loop.create_future()
    waiters = queue.waiters.setdefault(handle, set())
    timer = loop.call_later(within, _wake_up, future) if within < math.inf else None
    waiters.add(future)
    try:
        await future
    finally:
        if timer:
            timer.cancel()
        waiters.remove(future)
        if not waiters:
            del queue.waiters[handle]
