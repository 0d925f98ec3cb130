"""The life of a handle."""

from typing import NoReturn, TypeVar

from . import _errors, _native
from ._exit import Finalizer
from ._mapped import keep_while_mapped
from ._memory import Memory

_Self = TypeVar("_Self", bound="Resource")

# The memory that libferry may touch, by handle. An entry is removed only after its handle has been closed, so that an
# exception at the worst moment leaks memory and does not free it too early.
_referenced: dict[int, object] = {}


def _release(handle: int) -> int:
    status = _native.close(handle)
    memory = _referenced.get(handle)
    if isinstance(memory, Memory) and memory.on_gpu:
        keep_while_mapped(memory, [(memory.address, memory.size)])
    _referenced.pop(handle, None)
    return status


class Handle:
    """Owns a handle, which is closed on collection or else after the last atexit hook."""

    def __init__(self, handle: int, memory: object = None) -> None:
        self._handle = handle
        if memory is not None:
            _referenced[handle] = memory
        self._finalizer = Finalizer(self, _release, handle)

    def _close(self) -> None:
        status = _release(self._handle)
        error = None if status in (_native.OK, _native.BAD_HANDLE) else _native.exception(status)
        self._finalizer.detach()
        if error:
            raise error

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"ferry: {type(self).__name__} objects belong to one process, and cannot be pickled or copied")


class Resource(Handle):
    """A handle that is a context manager, for with and for async with."""

    def close(self) -> None:
        """Closes it. A second call does nothing."""
        self._close()

    async def close_async(self) -> None:
        """Is close, and lets the loop run meanwhile. If it is cancelled, it blocks until the closing is done."""
        from ._waiting import Task  # which is a Resource

        try:
            try:
                closing = Task(_native.begin_close(self._handle))
            except (_errors.ClosedError, _errors.ForkError):
                return
            await closing.result_async()
        finally:
            self.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self: _Self) -> _Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()


def memory_of(owner: Handle) -> object:
    return _referenced.get(owner._handle)
