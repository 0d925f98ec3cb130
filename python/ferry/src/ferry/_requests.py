"""Requests."""

import sys
from collections.abc import Generator
from contextlib import suppress
from typing import Any, NamedTuple

from . import _errors, _lib, _native, _waiting
from ._handle import Handle, Resource, memory_of
from ._lists import List
from ._memory import Memory
from ._regions import Gate, Region


class Stats(NamedTuple):
    """Describes one transfer.

    Attributes:
        path: The transport or store in use, such as "shm" or "file".
        bytes: How many are in place so far.
        duration: The seconds until it was done, or until now.
    """

    path: str
    bytes: int
    duration: float


def _is_done(status: int) -> bool:
    if status not in (_native.OK, _native.PENDING):
        raise _native.exception(status)
    return status == _native.OK


def _gpu_tensors(parents: tuple[Handle, ...]) -> dict[Any, Region]:
    """Returns a region for each device on which the lists have a tensor."""
    found = {}
    for parent in parents:
        for region in parent._sources if isinstance(parent, List) else ():
            memory = memory_of(region)
            if isinstance(memory, Memory) and memory.device is not None and isinstance(region, Region):
                found[memory.device] = region
    return found


def _current_streams(tensors: dict[Any, Region]) -> Gate | None:
    """Returns a gate for PyTorch's current stream on each device. The first waits for the others, as in copy_."""
    cuda = sys.modules["torch"].cuda
    if cuda.is_current_stream_capturing():
        return None  # what is captured does not run, and a gate would break the capture
    (device, region), *others = tensors.items()
    stream = cuda.current_stream(device)
    for other, _ in others:
        stream.wait_stream(cuda.current_stream(other))
    return region.stream(stream)


class Request(Resource):
    """A prepared copy, which can be started again and again. Closing or collecting it cancels its transfer.

    When wait or an await ends, even by a timeout, Ctrl-C or asyncio's cancellation, the transfer has ended and Ferry
    no longer touches its local memory. Only poll and poll_async leave a transfer in progress.
    """

    def __init__(self, handle: int, parents: tuple[Handle, ...]) -> None:
        super().__init__(handle)
        self._parents = parents
        self._gpu_tensors = _gpu_tensors(parents)

    def start(self, *, notify: Any = None, after: Gate | None = None) -> "Request":
        """Starts a transfer, and returns the request. The peer is sent notify once every byte is in place.

        It waits for the gate after. By default, one with a CUDA tensor waits for PyTorch's current stream.
        """
        if after is None and self._gpu_tensors:
            after = _current_streams(self._gpu_tensors)
        data = None if notify is None else bytes(memoryview(notify))
        if after is None:
            _native.start(self._handle, data, 0, 0, 0)
        elif isinstance(after, Gate):
            _native.start(self._handle, data, after._kind, after._value, after._region._handle)
        else:
            raise TypeError(f"ferry: after must be a Gate, such as region.stream(s), not {type(after).__name__}")
        return self

    def poll(self, timeout: float | None = 0) -> bool:
        """Reports whether the latest transfer is done within the timeout, and raises its error if it has failed.

        It never cancels. After False or Ctrl-C the transfer goes on, and still uses its memory. None is no limit.
        """
        if timeout == 0:
            return _is_done(_native.wait(self._handle, 0))
        return _is_done(_waiting.wait(self._handle, timeout))

    async def poll_async(self, timeout: float | None = 0) -> bool:
        """Is poll for asyncio. The transfer goes on even if this is cancelled."""
        return _is_done(await _waiting.wait_async(self._handle, timeout))

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the latest transfer, and raises its error. One that times out is cancelled: see poll."""
        try:
            status = _waiting.wait(self._handle, timeout)
            if status == _native.PENDING:
                self.cancel()
        except BaseException:
            self._abandon()
            raise
        if status == _native.PENDING:
            try:
                self.poll()  # it may have ended by itself at the last moment
            except _errors.CancelledError as error:
                cause = str(error).removesuffix(": cancelled")  # which says what the transfer was waiting for
                raise _errors.TimeoutError(f"{cause}: not done within {timeout} seconds") from None
        elif status:
            raise _native.exception(status)

    async def wait_async(self) -> None:
        """Is wait for asyncio, and what awaiting the request does. Cancelling it cancels the transfer."""
        try:
            status = await _waiting.wait_async(self._handle)
        except BaseException:
            self._abandon()
            raise
        if status:
            raise _native.exception(status)

    def __await__(self) -> Generator[Any, None, None]:
        return self.wait_async().__await__()

    def cancel(self) -> None:
        """Ends the transfer, if it is in progress, and returns once its memory is released."""
        _native.cancel(self._handle)

    def _abandon(self) -> None:
        """Is cancel for when another exception is on its way."""
        with suppress(_errors.Error):
            self.cancel()

    @property
    def stats(self) -> Stats:
        """The path, bytes and duration of the latest transfer, so far."""
        handle = self._handle
        return Stats(
            _lib.text(handle, _native.PATH),
            _native.get_number(handle, _native.MOVED),
            _native.get_number(handle, _native.ELAPSED) / 1e9,
        )

    @property
    def fallback(self) -> str | None:
        """Why the latest transfer was copied or staged, where RDMA NICs could have made it zero-copy."""
        return _lib.text(self._handle, _native.FALLBACK) or None
