"""Peers, and the messages that come from them."""

import enum
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _errors, _lib, _native, _waiting
from ._handle import Handle, Resource
from ._regions import Region
from ._waiting import Task


class Peer(Resource):
    """One instance of another agent. There is one object for each, wherever it comes from.

    One that is lost comes back by itself once the same process can be reached again, with its regions and requests.

    It stays connected when it is collected. Its close disconnects, whoever else is using it. The end of a with does so
    only for its last user. Each running with is a user, and so is each caller of connect that has not begun one.
    """

    def __init__(self, handle: int, adopt: Callable[[int, Handle], Region]) -> None:
        super().__init__(handle)
        self._adopt = adopt  # makes a region of the agent's from a handle, and so keeps the agent alive
        self._name = _lib.text(handle, _native.NAME)
        self._lock = threading.Lock()  # for the three below
        self._claims = 0  # results of connect that no with has taken
        self._blocks = 0  # withs that are running
        self._leaving = False

    @property
    def name(self) -> str:
        """The name that the other agent gave itself."""
        return self._name

    @property
    def path(self) -> str:
        """The transport in use, such as "shm"."""
        return _lib.text(self._handle, _native.PATH)

    @property
    def encrypted(self) -> bool:
        """Whether the bytes that go to it are encrypted, which only those on TCP can be."""
        return bool(_native.get_number(self._handle, _native.ENCRYPTED))

    @property
    def fallback(self) -> str | None:
        """Why each transport that was preferred to path is not in use, if any was."""
        return _lib.text(self._handle, _native.FALLBACK) or None

    @property
    def error(self) -> _errors.Error | None:
        """Why it has gone, or None while it is live. It is None again once a lost peer has come back."""
        status = _waiting.wait(self._handle, 0)
        return None if status == _native.PENDING else _native.exception(status)

    def open(self, share: str, *, wait: bool = False, timeout: float | None = None) -> Region:
        """Returns a region of the share's pieces, end to end.

        If the peer has no share of that name, it raises NotFoundError. With wait it waits for one to appear, until the
        timeout or until the peer goes.
        """
        return self._adopt(self._opening(share, wait).result(timeout), self)

    async def open_async(self, share: str, *, wait: bool = False) -> Region:
        """Is open for asyncio."""
        return self._adopt(await self._opening(share, wait).result_async(), self)

    def notify(self, data: Any, *, timeout: float | None = None) -> None:
        """Sends a buffer of at most 4 MiB, and returns once that is queued at the peer."""
        self._notifying(data).result(timeout)

    async def notify_async(self, data: Any) -> None:
        """Is notify for asyncio. Calls that overlap may arrive in any order."""
        await self._notifying(data).result_async()

    def wait_closed(self, timeout: float | None = None) -> bool:
        """Waits until it is lost or closed, and reports whether it is."""
        return _waiting.wait(self._handle, timeout) != _native.PENDING

    async def wait_closed_async(self) -> None:
        """Is wait_closed for asyncio."""
        await _waiting.wait_async(self._handle)

    def close(self) -> None:
        """Disconnects for good, even while it is lost. Either side may connect again, which makes a new peer."""
        if not _native.forked():
            _native.disconnect(self._handle)

    def __enter__(self) -> "Peer":
        _lib.check_process()  # first, since a fork may have come while another thread held the lock
        with self._lock:
            self._claims = max(self._claims - 1, 0)
            self._blocks += 1
        return self

    def __exit__(self, *exception: object) -> None:
        if self._leave():
            self.close()

    async def __aenter__(self) -> "Peer":
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        if self._leave():
            await self.close_async()

    def _claim(self) -> bool:
        """Counts the caller of connect as a user. It fails if the last user has left while that was connecting."""
        with self._lock:
            self._claims += 1
            return not self._leaving and not isinstance(self.error, _errors.ClosedError)

    def _leave(self) -> bool:
        """Ends a with, and reports whether that was the last user."""
        if _native.forked():
            return False
        with self._lock:
            self._blocks -= 1
            self._leaving = self._leaving or not (self._claims or self._blocks)
            return self._leaving

    def _opening(self, share: str, wait: bool) -> Task:
        return Task((_native.await_share if wait else _native.open_share)(self._handle, share))

    def _notifying(self, data: Any) -> Task:
        return Task(_native.notify(self._handle, bytes(memoryview(data))))

    def __repr__(self) -> str:
        return f"<ferry.Peer {self._name!r}>"


class Notification(NamedTuple):
    """What a peer has sent with Peer.notify, or with the notify of a copy.

    Attributes:
        peer: The sender, which can be used even if this agent never connected to it.
        data: The bytes that it sent.
    """

    peer: Peer
    data: bytes


class EventKind(enum.IntEnum):
    """What an Event is about. Later releases may add more.

    Attributes:
        PEER_JOINED: There is a new peer, whichever side connected, or a lost one has come back.
        PEER_LEFT: The peer has been lost or closed. No more of its bytes or notifications will come, unless it
            joins again.
        COPY_FAILED: The peer's write to this agent, or its read that was to notify, has failed or been cancelled.
            Its bytes may still arrive until the share is closed.
    """

    PEER_JOINED = 1
    PEER_LEFT = 2
    COPY_FAILED = 3


@dataclass(frozen=True)
class Event:
    """Something that has happened to a peer. It tells an agent when a notification will not come.

    Attributes:
        kind: What has happened.
        peer: The peer that it has happened to.
        error: Why the peer left or the copy failed.
        share: The name of the first share of a failed copy, unless that has been closed.
        notify: The first 1,024 bytes of a failed copy's notification.
        missed: How many events were dropped before this one. An agent keeps the latest 4,096.
    """

    kind: EventKind
    peer: Peer
    error: _errors.Error | None
    share: str
    notify: bytes
    missed: int


def event_of(message: int, peer: Peer) -> Event:
    cause = _native.get_number(message, _native.CAUSE)
    return Event(
        kind=EventKind(_native.get_number(message, _native.KIND)),
        peer=peer,
        error=_errors.of_status(cause, _lib.text(message, _native.REASON)) if cause else None,
        share=_lib.text(message, _native.NAME),
        notify=_native.get_bytes(message, _native.DATA),
        missed=_native.get_number(message, _native.MISSED),
    )


def notification_of(message: int, peer: Peer) -> Notification:
    return Notification(peer, _native.get_bytes(message, _native.DATA))


def message_of(message: int, peer: Peer) -> Notification | Event:
    is_notification = _native.get_number(message, _native.KIND) == _native.NOTIFICATION
    return notification_of(message, peer) if is_notification else event_of(message, peer)
