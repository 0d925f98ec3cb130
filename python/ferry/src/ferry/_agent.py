"""The agent."""

import os
import struct
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, SupportsIndex, TypeVar

from . import _errors, _lib, _log, _memory, _native, _waiting
from ._handle import Handle, Resource
from ._lists import List, handle_of
from ._peers import Event, Notification, Peer, event_of, message_of, notification_of
from ._regions import Bucket, Gate, Region
from ._requests import Request
from ._shares import Access, Share, bits_of
from ._waiting import Task

_Message = TypeVar("_Message")


class Agent(Resource):
    """One endpoint. It serves its peers on threads of its own, which never need the GIL.

    Each of its settings, such as {"FERRY_LISTEN": ":7000"}, overrides that environment variable.
    A peer that is silent for peer_timeout is lost. The default is FERRY_PEER_TIMEOUT, or else 10.
    Durations are in seconds, here and everywhere.
    """

    def __init__(
        self, name: str, *, settings: Mapping[str, str] | None = None, peer_timeout: float | None = None
    ) -> None:
        assignments = [_lib.encoded(key) + b"=" + _lib.encoded(value) for key, value in (settings or {}).items()]
        timeout = _lib.duration(peer_timeout)
        _log.follow((settings or {}).get("FERRY_LOG_LEVEL", os.environ.get("FERRY_LOG_LEVEL")))
        _lib.load()
        super().__init__(Task(_native.begin_agent_new(name, assignments, timeout)).result(None))
        self._name = name
        variables = {**os.environ, **(settings or {})}
        self._has_credential = any(variables.get(key, "").strip() for key in ("FERRY_SECRET", "FERRY_TLS_CA_FILE"))
        self._lock = threading.RLock()  # for the two below
        self._regions: weakref.WeakSet[Region] = weakref.WeakSet()
        self._peers: weakref.WeakValueDictionary[int, Peer] = weakref.WeakValueDictionary()

    @property
    def name(self) -> str:
        """The name that its peers see."""
        return self._name

    @property
    def address(self) -> str:
        """The host:port that it listens on."""
        return _lib.text(self._handle, _native.LISTENING)

    @property
    def ticket(self) -> str:
        """What a peer needs to connect. Treat it as a password."""
        return _lib.text(self._handle, _native.TICKET)

    def alloc(self, size: SupportsIndex) -> Region:
        """Returns a region of zeroed host memory, on huge pages where the system offers them. See Region.view."""
        return self.register(_memory.allocate(_lib.int64(size)))

    def register(self, memory: Any) -> Region:
        """Returns a region of a contiguous buffer, array or tensor, which it keeps until the region is closed.

        Memory that is read-only can only be a source. While a tensor has been given other memory, as by set_ or a move
        to shared memory, every use of its region is a RevokedError, for peers too.
        """
        return self._register(_memory.locate(memory))

    def _register(self, found: _memory.Memory) -> Region:
        register = _native.register_cuda if found.on_gpu and found.size else _native.register_host
        access = _native.READ | (_native.WRITE if found.writable else 0)
        region = self._adopt(register(self._handle, found.address, found.size, access), memory=found)
        if found.conditions:
            pairs = b"".join(struct.pack("=QQ", *condition) for condition in found.conditions)
            _native.region_require(region._handle, pairs)
        if found.stream is not None and found.size:
            with ExitStack() as on_failure:
                on_failure.enter_context(region)
                self.copy(region.range(0, 0), self.alloc(0).all(), after=region.stream(found.stream))
                on_failure.pop_all()
        return region

    def open_file(
        self,
        path: str | bytes | os.PathLike[Any],
        *,
        size: SupportsIndex = 0,
        write: bool = False,
        create: bool = False,
        direct: bool = False,
        gds: bool = False,
    ) -> Region:
        """Returns a region of a file or a block device. A size past its end lets it grow, and zero is its length.

        It is read-only without write or create, and is never truncated. Direct bypasses the page cache. What the system
        refuses is an OSError with errno and filename, here and in copies, and a ferry.Error too. With gds, local
        copies with GPU memory use GPUDirect Storage, or else the fallback of the request and the region says why not.
        """
        flags = (_native.WRITE if write else 0) | (_native.CREATE if create else 0) | (_native.DIRECT if direct else 0)
        flags |= _native.GDS if gds else 0
        return self._adopt(Task(_native.begin_open_file(self._handle, os.fsencode(path), size, flags)).result(None))

    def open_gusli(
        self, address: str | os.PathLike[str], device: str | int, *, write: bool = False, cookie: str = ""
    ) -> Region:
        """Returns a region of the block device of a GUSLI server on this host. It needs the program ferry-gusli."""
        access = _native.WRITE if write else 0
        task = _native.begin_open_gusli(self._handle, os.fsencode(address), str(device), cookie, access)
        return self._adopt(Task(task).result(None))

    def open_object(
        self, bucket: Bucket, key: str, *, size: SupportsIndex | None = None, timeout: float | None = None
    ) -> Region:
        """Returns a region of an object. With a size it need not exist, and nothing is asked of the store."""
        return self._adopt(self._opening(bucket, key, size).result(timeout), bucket)

    async def open_object_async(self, bucket: Bucket, key: str, *, size: SupportsIndex | None = None) -> Region:
        """Is open_object for asyncio."""
        return self._adopt(await self._opening(bucket, key, size).result_async(), bucket)

    def share(
        self, pieces: List, access: Access, *, name: str | None = None, ttl: float | None = None, mappable: bool = False
    ) -> Share:
        """Shares a local list with peers, for ttl seconds or until it is closed. Keep a reference to the share.

        The default name is an unguessable token.

        With mappable, which needs READ, a peer on this host maps GPU memory and copies from GPU to GPU. It can then see
        and change all of each allocation that the share touches, even once the share has ended. The source of a write
        must be in a mappable share too. A closed region keeps its tensor until every peer has unmapped it.
        """
        options = name or "", _lib.duration(ttl), bool(mappable)
        handle = _native.share_new(self._handle, handle_of(pieces), bits_of(access), *options)
        return Share(handle, (self, pieces))

    def connect(self, target: str, *, timeout: float | None = None) -> Peer:
        """Returns the peer at a ticket, at a name in etcd or, with FERRY_SECRET, at a host:port."""
        deadline = time.monotonic() + _waiting.seconds(timeout)
        while not (peer := self._peer(self._connecting(target).result(deadline - time.monotonic())))._claim():
            peer.close()  # as its last user is doing
        return peer

    async def connect_async(self, target: str) -> Peer:
        """Is connect for asyncio."""
        while not (peer := self._peer(await self._connecting(target).result_async()))._claim():
            await peer.close_async()
        return peer

    def peers(self) -> list[Peer]:
        """Returns the live peers, whichever side connected, in order of name."""
        return [self._peer(handle) for handle in _native.peers(self._handle)]

    def prepare(self, dst: List, src: List) -> Request:
        """Checks a copy, and returns it without starting it."""
        return Request(_native.prepare(self._handle, handle_of(dst), handle_of(src)), (self, dst, src))

    def copy(
        self, dst: List, src: List, *, notify: Any = None, after: Gate | None = None, timeout: float | None = None
    ) -> None:
        """Copies src to dst, which hold the same number of bytes, and of which at most one is remote.

        It returns once every byte is in place. However it ends, Ferry no longer touches the local memory. The remote
        side is sent notify once the bytes are in place, and the copy does not begin until the gate after opens.
        """
        with self.prepare(dst, src) as request:
            request.start(notify=notify, after=after).wait(timeout)

    async def copy_async(self, dst: List, src: List, *, notify: Any = None, after: Gate | None = None) -> None:
        """Is copy for asyncio. If it is cancelled, the copy has ended before that is raised."""
        with self.prepare(dst, src) as request:
            await request.start(notify=notify, after=after)

    def next_notification(self, timeout: float | None = None) -> Notification:
        """Waits for the oldest notification from any peer."""
        return self._next(_native.NOTIFICATION_INBOX, notification_of, timeout)

    async def next_notification_async(self) -> Notification:
        """Is next_notification for asyncio. It loses none if it is cancelled."""
        return await self._next_async(_native.NOTIFICATION_INBOX, notification_of)

    def notifications(self) -> list[Notification]:
        """Takes those that are queued, up to 4,096, and never waits."""
        taken: list[Notification] = []
        while len(taken) < 4096 and (message := self._receive(_native.NOTIFICATION_INBOX, notification_of)):
            taken.append(message)
        return taken

    def next_event(self, timeout: float | None = None) -> Event:
        """Waits for the oldest event. A program need not call it."""
        return self._next(_native.EVENT_INBOX, event_of, timeout)

    async def next_event_async(self) -> Event:
        """Is next_event for asyncio. It loses none if it is cancelled."""
        return await self._next_async(_native.EVENT_INBOX, event_of)

    def next_message(self, timeout: float | None = None) -> Notification | Event:
        """Waits for a notification or an event, and returns them in the order in which they arrived.

        So a peer's notifications come after its PEER_JOINED and before its PEER_LEFT.
        """
        return self._next(_native.BOTH_INBOXES, message_of, timeout)

    async def next_message_async(self) -> Notification | Event:
        """Is next_message for asyncio. It loses none if it is cancelled."""
        return await self._next_async(_native.BOTH_INBOXES, message_of)

    def close(self) -> None:
        """Closes its peers, shares and regions, and releases their memory."""
        try:
            self._close()
        finally:
            if not _native.forked():  # where another thread may have held the lock
                with self._lock:
                    regions = list(self._regions)
                for region in regions:
                    region.close()

    def _adopt(self, handle: int, *parents: Handle, memory: _memory.Memory | None = None) -> Region:
        region = Region(handle, (self, *parents), memory)
        with self._lock:
            self._regions.add(region)
        return region

    def _connecting(self, target: str) -> Task:
        return Task(_native.connect(self._handle, target))

    def _opening(self, bucket: Bucket, key: str, size: SupportsIndex | None) -> Task:
        if not isinstance(bucket, Bucket):
            raise TypeError(f"ferry: expected a Bucket, not {type(bucket).__name__}")
        extent = -1 if size is None else _lib.int64(size)
        if size is not None and extent < 0:
            raise _errors.RangeError(f"ferry: an object cannot have a size of {extent}")
        return Task(_native.open_object(self._handle, bucket._handle, key, extent))

    def _peer(self, handle: int) -> Peer:
        identity = _native.get_number(handle, _native.IDENTITY)
        with self._lock:
            if (peer := self._peers.get(identity)) is None:
                peer = self._peers[identity] = Peer(handle, self._adopt)
            else:
                _native.close(handle)
        return peer

    def _receive(self, inbox: int, read: Callable[[int, Peer], _Message]) -> _Message | None:
        """Never waits, since a wait that is interrupted could have taken a message."""
        if (received := _native.receive(self._handle, inbox)) is None:
            return None
        message, peer = received
        try:
            return read(message, self._peer(peer))
        finally:
            _native.close(message)

    def _next(self, inbox: int, read: Callable[[int, Peer], _Message], timeout: float | None) -> _Message:
        deadline = time.monotonic() + _waiting.seconds(timeout)
        while (message := self._receive(inbox, read)) is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise _errors.TimeoutError(f"ferry: nothing came within {timeout} seconds")
            with Task(_native.expect(self._handle, inbox)) as task:
                _waiting.wait(task._handle, left)
        return message

    async def _next_async(self, inbox: int, read: Callable[[int, Peer], _Message]) -> _Message:
        while (message := self._receive(inbox, read)) is None:
            await Task(_native.expect(self._handle, inbox)).result_async()
        return message

    def __repr__(self) -> str:
        return f"<ferry.Agent {self._name!r}>"
