"""One copy between this worker's blocks and a request's share on a peer."""

import asyncio
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

import ferry

from .layout import Layout, Numbers, RemoteDescriptors
from .shares import open_when_made


@dataclass
class Remote:
    """Another server's worker."""

    peer: ferry.Peer
    layout: Layout | None  # if it can share blocks
    # The last share that was used. While that is open the peer's GPU memory stays mapped, and mapping is slow.
    latest: ferry.Region | None = None

    def __repr__(self) -> str:
        return self.peer.name


class RemoteList(NamedTuple):
    remote: Remote
    descriptors: RemoteDescriptors


class Telemetry(NamedTuple):
    """Has NIXL's names, and its microseconds. Posting includes the wait for the share."""

    xferDuration: float
    postDuration: float
    totalBytes: int
    descCount: int


class Transfer:
    """The engine's thread starts, polls and closes it. It waits for the share and builds its lists in an event loop."""

    def __init__(
        self,
        agent: ferry.Agent,
        local: tuple[ferry.List, Numbers],
        remote: tuple[RemoteList, Numbers],
        share: str,
        *,
        write: bool,
        notify: bytes | None,
    ) -> None:
        self._agent, self._local, self._remote = agent, local, remote
        self._share, self._write, self._notify = share, write, notify
        self._posting: Future[tuple[ferry.Region, ferry.Request]] | None = None
        self._started = self._posted = 0.0
        self._lock = threading.Lock()  # for the two below
        self._request: ferry.Request | None = None
        self._closed = False

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._started = time.perf_counter()
        self._posting = asyncio.run_coroutine_threadsafe(self._post(), loop)

    def poll(self) -> bool:
        """Reports whether every byte is in place, and raises the error if it has failed."""
        if not (self._posting and self._posting.done()):
            return False
        share, request = self._posting.result()
        if done := request.poll():
            self._remote[0].remote.latest = share
        return done

    def close(self) -> None:
        """Once this returns, the transfer no longer touches this worker's blocks, and never will."""
        with self._lock:
            self._closed = True
            if self._request:
                self._request.close()
        if self._posting:
            self._posting.cancel()

    @property
    def telemetry(self) -> Telemetry:
        assert self._request
        stats, posting = self._request.stats, self._posted - self._started
        return Telemetry((posting + stats.duration) * 1e6, posting * 1e6, stats.bytes, len(self._local[1]))

    @property
    def fallback(self) -> str | None:
        return self._request.fallback if self._request else None

    async def _post(self) -> tuple[ferry.Region, ferry.Request]:
        (pool, local_indices), ((remote, descriptors), remote_indices) = self._local, self._remote
        share = await open_when_made(remote.peer, self._share)
        ours, theirs = pool.pick(local_indices), share.ranges(descriptors.ranges(remote_indices, share.size))
        request = self._agent.prepare(theirs, ours) if self._write else self._agent.prepare(ours, theirs)
        with self._lock:
            if self._closed:
                raise asyncio.CancelledError
            self._posted = time.perf_counter()
            self._request = request.start(notify=self._notify)
        return share, request
