"""Shares."""

import enum
from typing import SupportsIndex

from . import _errors, _lib, _native, _waiting
from ._handle import Handle, Resource


class Access(enum.IntFlag):
    """What peers may do with a share. ferry.READ | ferry.WRITE allows both.

    Attributes:
        READ: They may copy from it.
        WRITE: They may copy to it.
    """

    READ = _native.READ
    WRITE = _native.WRITE


def bits_of(access: Access) -> int:
    if not isinstance(access, SupportsIndex):
        raise TypeError(f"ferry: access must be ferry.READ, ferry.WRITE or both, not {type(access).__name__}")
    bits = int(access)
    if bits & ~(_native.READ | _native.WRITE):
        raise _errors.InvalidError(f"ferry: access is {bits}, and must be READ, WRITE or both")
    return bits


class Share(Resource):
    """A list that peers may read or write, until it is closed, is collected or expires.

    Once it has been closed no peer writes to it, whatever the peer does.
    """

    def __init__(self, handle: int, parents: tuple[Handle, ...]) -> None:
        super().__init__(handle)
        self._parents = parents
        self._name = _lib.text(handle, _native.NAME)

    @property
    def name(self) -> str:
        """What a peer opens."""
        return self._name

    @property
    def fallback(self) -> str | None:
        """Why it has no remote keys for RDMA, if it could have had them, and why it cannot be mapped."""
        return _lib.text(self._handle, _native.FALLBACK) or None

    def renew(self, ttl: float | None) -> None:
        """Makes it last for ttl seconds from now, or without expiry."""
        _native.share_renew(self._handle, _lib.duration(ttl))

    def wait_closed(self, timeout: float | None = None) -> bool:
        """Waits until access has ended and the memory may be reused, and reports whether it has."""
        return _waiting.wait(self._handle, timeout) != _native.PENDING

    async def wait_closed_async(self) -> None:
        """Is wait_closed for asyncio."""
        await _waiting.wait_async(self._handle)
