"""Groups."""

import os
import struct
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from itertools import starmap
from typing import Any, NamedTuple, SupportsIndex

from . import _elements, _errors, _lib, _log, _native, _torch_store
from ._handle import Resource
from ._lists import List
from ._requests import _gpu_tensors
from ._waiting import Task

# The memory of calls that have begun and have no Task yet. A second Ctrl-C then leaks it, and does not free it.
_lent: dict[object, object] = {}


class Envelope(NamedTuple):
    """Describes a message of a group.

    Attributes:
        source: The rank that sent it.
        tag: The tag that it was sent with.
        size: Its bytes.
    """

    source: int
    tag: int
    size: int


def _envelope(handle: int) -> Envelope:
    try:
        return Envelope(*(_native.get_number(handle, which) for which in (_native.RANK, _native.TAG, _native.SIZE)))
    finally:
        _native.close(handle)


def _or_any(number: SupportsIndex | None, name: str) -> int:
    if number is not None and _lib.int64(number) < 0:
        raise _errors.RangeError(f"ferry: {name} cannot be {number}; None stands for any")
    return -1 if number is None else _lib.int64(number)


class _Joining:
    """The arguments of a join, which a store may complete."""

    def __init__(
        self,
        rank: int | None,
        size: int | None,
        root: str | None,
        secret: str | bytes | None,
        store: Any,
        timeout: float,
        settings: Mapping[str, str] | None,
        peer_timeout: float | None,
    ) -> None:
        if hasattr(store, "get_group_store") and rank is None and size is None:
            rank, size, store = store.rank(), store.size(), store.get_group_store()
        if (rank is None) != (size is None) or (store is not None and (rank is None or root is not None)):
            raise _errors.InvalidError("ferry: join: rank and size go together, and a store needs both and no root")
        if rank is not None and size is not None and not 0 <= _lib.int64(rank) < _lib.int64(size):
            raise _errors.RangeError(f"ferry: join: there is no rank {rank} in a group of {size}")
        if store is not None and not hasattr(store, "check"):
            raise TypeError(f"ferry: expected a Store, or a ProcessGroup and no rank, not {type(store).__name__}")
        self._place = rank or 0, size or 0
        self._root, self._timeout, self._peer_timeout = root or "", _lib.duration(timeout), _lib.duration(peer_timeout)
        self._settings: dict[str, str | bytes] = {**(settings or {}), **({"FERRY_SECRET": secret} if secret else {})}
        _log.follow(self._setting("FERRY_LOG_LEVEL") or None)
        _lib.load()
        self._meeting = None
        if store is not None:
            has_credential = bool(self._setting("FERRY_SECRET") or self._setting("FERRY_TLS_CA_FILE"))
            host = _torch_store.first_host(self._setting("FERRY_ADVERTISE"))
            self._meeting = _torch_store.Meeting(store, rank or 0, has_credential, host, self._timeout / 1e9 or 60)

    def _setting(self, name: str) -> str:
        return os.fsdecode(self._settings.get(name, os.environ.get(name, ""))).strip()

    def is_ready(self) -> bool:
        return self._meeting is None or self._meeting.found()

    def begin(self) -> Task:
        if meeting := self._meeting:
            self._root, self._timeout = meeting.root, _lib.duration(meeting.left())
            if meeting.secret:
                self._settings |= {"FERRY_SECRET": meeting.secret, "FERRY_LISTEN": ""}
        assignments = [_lib.encoded(key) + b"=" + _lib.encoded(value) for key, value in self._settings.items()]
        return Task(_native.group_join(*self._place, self._root, assignments, self._timeout, self._peer_timeout))

    def close(self) -> None:
        if self._meeting:
            self._meeting.close()


class Group(Resource):
    """One rank's end of a set of processes, for collectives and tagged messages, as in MPI. See join.

    Calls take contiguous buffers, arrays and tensors in host memory, which need not be registered. However a call ends,
    Ferry no longer touches them. When a rank dies, every call raises PeerLostError.

    Every rank makes the same collectives in the same order, one at a time. If they disagree on the call, dtype, length
    or root, all raise MismatchError, and the group goes on. One that times out or is interrupted breaks the group.
    """

    def __init__(self, handle: int) -> None:
        super().__init__(handle)
        self._rank, self._size = _native.get_number(handle, _native.RANK), _native.get_number(handle, _native.RANKS)

    @classmethod
    def join(
        cls,
        *,
        rank: int | None = None,
        size: int | None = None,
        root: str | None = None,
        secret: str | bytes | None = None,
        store: Any = None,
        timeout: float = 60,
        settings: Mapping[str, str] | None = None,
        peer_timeout: float | None = None,
    ) -> "Group":
        """Returns once every rank is connected to every other. One that is not within timeout is a PeerLostError.

        Without rank and size, they come from the launcher: ferry run, torchrun, mpirun or srun. The ranks meet at the
        root, which is a host:port of rank 0's, the path of a socket, or a name in etcd. Or they meet through a store,
        which is a Store of torch.distributed, or a ProcessGroup with its rank and size.

        The secret is FERRY_SECRET by default. Ranks on one host need none with ferry run, mpirun, etcd or a store.
        The settings and peer_timeout are as for an Agent.
        """
        with closing(_Joining(rank, size, root, secret, store, timeout, settings, peer_timeout)) as joining:
            while not joining.is_ready():
                time.sleep(_torch_store.POLL)
            return cls(joining.begin().result(None))

    @classmethod
    async def join_async(
        cls,
        *,
        rank: int | None = None,
        size: int | None = None,
        root: str | None = None,
        secret: str | bytes | None = None,
        store: Any = None,
        timeout: float = 60,
        settings: Mapping[str, str] | None = None,
        peer_timeout: float | None = None,
    ) -> "Group":
        """Is join for asyncio."""
        import asyncio

        with closing(_Joining(rank, size, root, secret, store, timeout, settings, peer_timeout)) as joining:
            while not joining.is_ready():
                await asyncio.sleep(_torch_store.POLL)
            return cls(await joining.begin().result_async())

    @property
    def rank(self) -> int:
        """This process's rank, from 0."""
        return self._rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._size

    def barrier(self, *, timeout: float | None = None) -> None:
        """Returns once every rank has called it."""
        self._begin(None, _native.group_barrier).result(timeout)

    async def barrier_async(self) -> None:
        """Is barrier for asyncio."""
        await self._begin(None, _native.group_barrier).result_async()

    def broadcast(self, data: Any, root: int = 0, *, timeout: float | None = None) -> None:
        """Copies the root's data into every other rank's."""
        self._broadcast(data, root).result(timeout)

    async def broadcast_async(self, data: Any, root: int = 0) -> None:
        """Is broadcast for asyncio."""
        await self._broadcast(data, root).result_async()

    def allgather(
        self, dst: Any, src: Any, *, counts: Iterable[SupportsIndex] | None = None, timeout: float | None = None
    ) -> None:
        """Fills dst with every rank's src, end to end. They are of one length, or else counts has each rank's."""
        self._allgather(dst, src, counts).result(timeout)

    async def allgather_async(self, dst: Any, src: Any, *, counts: Iterable[SupportsIndex] | None = None) -> None:
        """Is allgather for asyncio."""
        await self._allgather(dst, src, counts).result_async()

    def allreduce(self, dst: Any, src: Any = None, *, op: str = "sum", timeout: float | None = None) -> None:
        """Sets dst to the "sum", "product", "min" or "max" of every rank's src, which is dst itself by default.

        Every rank gets the same bits. Integers wrap, and 16-bit floats are rounded after each step.
        """
        self._allreduce(dst, src, op).result(timeout)

    async def allreduce_async(self, dst: Any, src: Any = None, *, op: str = "sum") -> None:
        """Is allreduce for asyncio."""
        await self._allreduce(dst, src, op).result_async()

    def send(self, data: Any, to: int, *, tag: int = 0, timeout: float | None = None) -> None:
        """Sends the bytes of data, which may be a local List, and returns once they have arrived.

        It waits for the receive if data is over 32 KiB, or in a GPU or a file. So two ranks that both send before they
        receive need threads, or asyncio.
        """
        _native.close(self._message(data, to, tag, receive=False).result(timeout))

    async def send_async(self, data: Any, to: int, *, tag: int = 0) -> None:
        """Is send for asyncio."""
        _native.close(await self._message(data, to, tag, receive=False).result_async())

    def receive(
        self, data: Any, source: int | None = None, *, tag: int | None = None, timeout: float | None = None
    ) -> Envelope:
        """Receives the earliest matching message into the start of data, which may be a local List. None matches any.

        A message that does not fit is dropped, with a RangeError. So is one that is interrupted once it has matched.
        """
        return _envelope(self._receive(data, source, tag).result(timeout))

    async def receive_async(self, data: Any, source: int | None = None, *, tag: int | None = None) -> Envelope:
        """Is receive for asyncio."""
        return _envelope(await self._receive(data, source, tag).result_async())

    def probe(self, source: int | None = None, *, tag: int | None = None, timeout: float | None = None) -> Envelope:
        """Waits for a message that receive would match, and leaves it there."""
        return _envelope(self._probe(source, tag).result(timeout))

    async def probe_async(self, source: int | None = None, *, tag: int | None = None) -> Envelope:
        """Is probe for asyncio. It loses no message if it is cancelled."""
        return _envelope(await self._probe(source, tag).result_async())

    def _begin(self, memory: object, function: Callable[..., int], *arguments: object) -> Task:
        key = object()
        _lent[key] = memory
        begun: list[int] = []
        try:
            # No bytecode runs between the call and the keeping of its handle, so no signal's handler can.
            begun.extend(starmap(function, [(self._handle, *arguments)]))
            task = Task(begun[0], memory)
        except BaseException:
            for handle in begun:
                _native.close(handle)
            del _lent[key]
            raise
        del _lent[key]
        return task

    def _broadcast(self, data: Any, root: int) -> Task:
        found = _elements.elements(data, write=root != self._rank)
        return self._begin(found, _native.group_broadcast, found.memory.address, found.length, found.type, root)

    def _allgather(self, dst: Any, src: Any, counts: Iterable[SupportsIndex] | None) -> Task:
        into, given = both = _elements.pair(dst, src)
        packed = None
        if counts is not None:
            lengths = [_lib.int64(_lib.int64(count) * into.per_item) for count in counts]
            if len(lengths) != self._size:
                raise _errors.RangeError(f"ferry: allgather: there are {len(lengths)} counts for {self._size} ranks")
            packed = struct.pack(f"={len(lengths)}q", *lengths)
        buffers = into.memory.address, into.length, given.memory.address, given.length
        return self._begin(both, _native.group_allgather, *buffers, into.type, packed)

    def _allreduce(self, dst: Any, src: Any, op: str) -> Task:
        into, given = both = _elements.pair(dst, dst if src is None else src)
        if into.length != given.length:
            raise _errors.RangeError(f"ferry: dst has {into.memory.size} bytes, and src {given.memory.size}")
        buffers = into.memory.address, given.memory.address, into.length
        return self._begin(both, _native.group_allreduce, *buffers, into.type, into.operation(op))

    def _receive(self, data: Any, source: int | None, tag: int | None) -> Task:
        return self._message(data, _or_any(source, "the source"), _or_any(tag, "a tag"), receive=True)

    def _probe(self, source: int | None, tag: int | None) -> Task:
        return self._begin(None, _native.group_probe, _or_any(source, "the source"), _or_any(tag, "a tag"))

    def _message(self, data: Any, rank: int, tag: int, *, receive: bool) -> Task:
        if isinstance(data, List):
            for device in _gpu_tensors((data,)):  # a message has no gate
                sys.modules["torch"].cuda.current_stream(device).synchronize()
            of_list = _native.group_receive_list if receive else _native.group_send_list
            return self._begin(data, of_list, rank, tag, data._handle)
        memory = _elements.host_memory(data, write=receive)
        of_bytes = _native.group_receive if receive else _native.group_send
        return self._begin(memory, of_bytes, rank, tag, memory.address, memory.size)

    def __repr__(self) -> str:
        return f"<ferry.Group rank {self._rank} of {self._size}>"
