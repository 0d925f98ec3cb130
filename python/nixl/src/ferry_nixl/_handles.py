"""The objects in which nixl_agent wraps a nixlAgent's handles. Each is freed by release, or when it is collected."""

from typing import NoReturn

from ferry import _native

from ._agent import nixlAgent

nixl_backend_handle = int


class _Handle:
    __slots__ = ()
    _handle: int
    _released: bool

    def __reduce__(self) -> NoReturn:
        raise TypeError("a handle belongs to one process, and cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._handle:#x}, released={self._released})"


class nixl_prepped_dlist_handle(_Handle):
    """Descriptors that have been prepared."""

    __slots__ = ("__weakref__", "_agent", "_handle", "_released")

    def __init__(self, agent: nixlAgent, value: int) -> None:
        self._agent, self._handle, self._released = agent, value, False

    def release(self) -> None:
        """Free the list. Transfers that were made from it are not affected."""
        if not self._released:
            self._agent.releasedDlistH(self._handle)
            self._released = True

    __del__ = release


class nixl_xfer_handle(_native.TransferOwner, _Handle):
    """A transfer, which can be posted again once it has ended."""

    __slots__ = ("__weakref__",)
