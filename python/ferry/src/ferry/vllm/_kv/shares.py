"""The shares of requests' blocks.

A worker hears which blocks a request has a step after its scheduler has told the peer. So it announces the share as
soon as the request is scheduled, by an empty share with a related name. That tells a peer that is early, and should
wait, from one that is late.
"""

import asyncio
import logging
import re
import secrets
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import ferry

# How many seconds a peer waits for a share that is announced. It is made in the owner's next step.
_PATIENCE = 60

_logger = logging.getLogger("ferry")


def new_name(request_id: str) -> str:
    """Returns a name that no other share has had. A client chooses the ID, which is there only for readers of logs."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', request_id[:128])}.{secrets.token_hex(12)}"


def _announcement(name: str) -> str:
    return f"{name}/announced"


class Shares:
    """The owner's side. The engine's thread calls it, and another thread builds the lists."""

    def __init__(self, agent: ferry.Agent) -> None:
        self._agent = agent
        self._nothing = agent.alloc(0).all()
        self._builder = ThreadPoolExecutor(1, "ferry-share")
        self._announced: dict[str, ferry.Share] = {}
        self._made: dict[str, Future[ferry.Share | None]] = {}

    def announce(self, name: str) -> None:
        """Has peers wait for a share, until it is opened or closed."""
        self._announced[name] = self._agent.share(self._nothing, ferry.READ, name=_announcement(name))

    def open(self, name: str, make: Callable[[], ferry.Share]) -> None:
        """Makes an announced share. It does nothing if that has been closed, since its blocks may be another's now."""
        if name in self._announced:
            self._made[name] = self._builder.submit(self._make, name, make, self._announced[name])

    def close(self, name: str) -> None:
        """Once this returns, no peer reads or writes the share's blocks, now or later."""
        if announced := self._announced.pop(name, None):
            announced.close()
        if (made := self._made.pop(name, None)) and not made.cancel() and (share := made.result()):
            share.close()

    def close_all(self) -> None:
        for name in list(self._announced):
            self.close(name)

    @staticmethod
    def _make(name: str, make: Callable[[], ferry.Share], announced: ferry.Share) -> ferry.Share | None:
        try:
            return make()
        except ferry.Error as error:
            _logger.error("the blocks of request %s cannot be shared: %s", name, error)
            announced.close()
            return None


async def open_when_made(peer: ferry.Peer, name: str) -> ferry.Region:
    """Is the peer's side. It waits for a share that is announced, and fails at once for any other."""
    with suppress(ferry.NotFoundError, ferry.PeerLostError):
        return await peer.open_async(name)
    for _ in range(_PATIENCE):
        try:
            (await peer.open_async(_announcement(name))).close()
        except ferry.NotFoundError:
            raise ferry.RevokedError(
                f"ferry: the peer no longer holds the blocks of request {name}: its lease has ended, or it was aborted"
            ) from None
        except ferry.PeerLostError:
            if peer.error:  # or else only a connection broke
                raise
        with suppress(asyncio.TimeoutError):
            return await asyncio.wait_for(peer.open_async(name, wait=True), 1)
    raise ferry.TimeoutError(f"ferry: the peer has not shared the blocks of request {name} in {_PATIENCE} seconds")
