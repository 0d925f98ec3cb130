"""Rings, through which kernels start transfers."""

import os
from typing import Any

from . import _errors, _lib, _native
from ._agent import Agent
from ._handle import Resource
from ._peers import Peer
from ._regions import Region
from ._requests import Request
from ._waiting import Task


class Ring(Resource):
    """Takes commands from the kernels of one GPU, which include ferry_kernel.h. A proxy on the CPU carries them out.

    With a device of None it serves CPU threads instead. Up to slots commands may be under way. The proxy polls for spin
    seconds after its latest work, 2 ms by default, and then sleeps between polls.

    Closing or collecting it stops it, waits for all the kernels that have been launched on its GPU, and frees it.
    """

    def __init__(self, agent: Agent, device: int | None, *, slots: int = 1024, spin: float | None = None) -> None:
        ordinal = _native.NO_DEVICE if device is None else device
        super().__init__(_native.ring_new(agent._handle, ordinal, slots, _lib.duration(spin)))
        self._agent = agent
        self._added: dict[int, Resource] = {}

    @staticmethod
    def include_dir() -> str:
        """Returns the directory of ferry_kernel.h, for the compiler."""
        return os.path.join(os.path.dirname(__file__), "include")

    @property
    def pointer(self) -> int:
        """The ferry_kernel_ring pointer that kernels take."""
        return _native.get_number(self._handle, _native.ADDRESS)

    def add(self, what: Region | Request, *, notify: Any = None) -> int:
        """Returns the handle by which kernels know a region or a request, which the ring keeps.

        Nobody else may start the request meanwhile. Each of its transfers sends notify, and waits for no stream.
        """
        if isinstance(what, Request):
            data = None if notify is None else bytes(memoryview(notify))
            handle = _native.ring_add_request(self._handle, what._handle, data)
        elif not isinstance(what, Region):
            raise TypeError(f"ferry: a ring takes a Region or a Request, not {type(what).__name__}")
        elif notify is not None:
            raise _errors.InvalidError("ferry: only a request has a notification")
        else:
            handle = _native.ring_add_region(self._handle, what._handle)
        self._added[handle] = what
        return handle

    def remove(self, handle: int) -> None:
        """Takes back a handle that add has given."""
        _native.ring_remove(self._handle, handle)
        self._added.pop(handle, None)

    def new_signal(self, name: str, sender: Peer) -> int:
        """Returns the handle of a counter that this ring's kernels wait on, and that a ring of the peer's raises."""
        return _native.ring_new_signal(self._handle, name, sender._handle)

    def open_signal(self, peer: Peer, name: str, *, timeout: float | None = None) -> int:
        """Waits until the peer has made a signal, and returns the handle by which commands raise it."""
        with Resource(Task(_native.ring_open_signal(self._handle, peer._handle, name)).result(timeout)) as opened:
            return _native.get_number(opened._handle, _native.KERNEL_HANDLE)

    def check(self) -> None:
        """Raises the first failure of a command or a signal, of which a kernel gets only the status."""
        _native.ring_check(self._handle)

    def stop(self) -> None:
        """Cancels its commands and ends its signals. From then on kernels get FERRY_CLOSED."""
        _native.ring_stop(self._handle)
