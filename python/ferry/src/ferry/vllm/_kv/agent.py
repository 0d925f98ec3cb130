"""What vLLM's workers call in place of NIXL's agent. It reaches a peer only through one request's share at a time."""

import asyncio
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import numpy as np

import ferry
from ferry import _lib, _native

from .layout import Array, Layout, Numbers, RemoteDescriptors
from .shares import Shares
from .transfer import Remote, RemoteList, Telemetry, Transfer

# Begins an agent's metadata. The number changes with anything that two servers must agree on.
_MAGIC = b"FerryConnector 1 "
# A silent peer is lost after vLLM's default lease. Its requests are then recomputed or reported.
_DEFAULTS = {"FERRY_LISTEN": ":0", "FERRY_PEER_TIMEOUT": "30s"}

_logger = logging.getLogger("ferry")

Registration = tuple[list[tuple[int, int, int, str]], str]  # address, size, device and a text; and the memory's type


class _Memory:
    """Bytes of some tensors, which it keeps. As with NIXL, copies of them do not wait for a stream."""

    def __init__(self, address: int, size: int, interface: str, tensors: list[object]) -> None:
        setattr(self, interface, {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, False)})
        self._tensors = tensors


def _settings(backend: str) -> dict[str, str]:
    """Returns the settings that stand for one of NIXL's back ends, unless the environment has others."""
    _lib.load()
    defaults, ignored = json.loads(_lib.take(_native.nixl_defaults(backend)))
    if ignored:
        _logger.warning("some of UCX's settings are ignored: %s", "; ".join(ignored))
    return {name: os.environ.get(name, "").strip() or value for name, value in (defaults | _DEFAULTS).items()}


class Agent:
    """One worker's agent. Its first methods are its own, and the rest have NIXL's names and arguments.

    Attributes:
        tensors: Everything whose memory is registered. They are kept until no peer can reach them.
        shares: Those of this worker's requests.
        on_failed_notification: Is called on another thread for each one that send_notif could not deliver.
    """

    def __init__(self, name: str, backend: str, *, is_source: bool) -> None:
        settings = _settings(backend)
        self._agent = ferry.Agent(name, settings=settings)
        self._is_source = is_source
        self._maps_gpus = "shm" in settings["FERRY_TRANSPORT"].lower()
        self.tensors: list[object] = []
        self.shares = Shares(self._agent)
        self.on_failed_notification: Callable[[], None] = lambda: None

        self._regions: dict[int, ferry.Region] = {}  # by address
        self._on_gpu = False
        self._offers: list[ferry.Share] = []
        self._pool: tuple[Layout, ferry.List] | None = None

        self._current: tuple[str, list[Transfer]] | None = None
        self._notifying: dict[tuple[ferry.Peer, bytes], Future[None]] = {}
        self._fallback: str | None = None  # the last that was logged
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="ferry-transfer", daemon=True)
        self._thread.start()

    def lay_out(self, rows: Numbers, blocks: int) -> None:
        """Lets it share blocks of the registered pool, which the rows describe."""
        layout = Layout.of(rows, blocks)
        self._pool = layout, ferry.concat(self._strided(*array, blocks) for array in layout.arrays)

    def share(self, name: str, blocks: list[int], access: ferry.Access) -> None:
        """Makes the announced share of a request's blocks, in the background."""
        pool, mappable = self._pool, self._on_gpu and self._maps_gpus
        if self._on_gpu:  # a peer maps GPU memory, or reads its NIC's writes back, only if it may read
            access |= ferry.READ

        def make() -> ferry.Share:
            if pool is None:
                raise ferry.InvalidError("ferry: this server's KV cache can only be loaded into")
            layout, pages = pool
            return self._agent.share(pages.pick(layout.pages(blocks)), access, name=name, mappable=mappable)

        self.shares.open(name, make)

    @contextmanager
    def through(self, share: str) -> Iterator[list[Transfer]]:
        """Has the transfers that are made meanwhile use a peer's share of that name, and lists them."""
        self._current = share, []
        try:
            yield self._current[1]
        finally:
            self._current = None

    def notify(self, peer: ferry.Peer, message: bytes) -> None:
        """Never waits. A message is dropped if the same one is still on its way, as heartbeats to a frozen peer are."""
        key = peer, message
        if key not in self._notifying:
            sending = self._notifying[key] = asyncio.run_coroutine_threadsafe(self._notify(*key), self._loop)
            sending.add_done_callback(lambda _: self._notifying.pop(key, None))

    def next_notification(self, timeout: float) -> ferry.Notification:
        return self._agent.next_notification(timeout)

    def close(self) -> None:
        """Ends every share and transfer."""
        if self._thread.is_alive():
            self.shares.close_all()
            self._agent.close()
            self.tensors = []
            asyncio.run_coroutine_threadsafe(self._stop(), self._loop)
            self._thread.join()
            self._loop.close()

    # NIXL's methods for memory.

    def get_reg_descs(self, ranges: list[tuple[int, int, int, str]], mem_type: str) -> Registration:
        return ranges, mem_type

    def register_memory(self, registration: Registration, backends: object = None) -> None:
        ranges, mem_type = registration
        for address, size, _, _ in ranges:
            memory: Any
            if mem_type == "DRAM":
                memory = np.asarray(_Memory(address, size, "__array_interface__", self.tensors))
            else:
                memory = _Memory(address, size, "__cuda_array_interface__", self.tensors)
                self._on_gpu = True
            region = self._regions[address] = self._agent.register(memory)
            if self._is_source:
                region.expose()
            if self._is_source and mem_type != "DRAM" and self._maps_gpus:
                # A write goes by a mapping only if its source is in a mappable share. No peer is told this one's name.
                self._offers.append(self._agent.share(region.range(0, 1), ferry.READ, mappable=True))

    def deregister_memory(self, registration: Registration) -> None:
        self.shares.close_all()
        self._pool = None
        self._offers.clear()
        for address, _, _, _ in registration[0]:
            self._regions.pop(address).close()

    def prep_xfer_dlist(self, owner: Remote | str, rows: Numbers, mem_type: str) -> ferry.List | RemoteList:
        if not isinstance(owner, Remote):
            return ferry.concat(self._strided(at, size, stride, count) for at, size, _, stride, count in rows.tolist())
        if owner.layout is None:
            raise ferry.InvalidError("ferry: the other server's KV cache can only be loaded into")
        return RemoteList(owner, RemoteDescriptors(owner.layout, rows))

    def release_dlist_handle(self, handle: object) -> None:
        """A list is freed once no transfer has it."""

    # NIXL's methods for peers. A Remote stands for an agent's name.

    def get_agent_metadata(self) -> bytes:
        layout = (self._pool[0].blocks, self._pool[0].arrays) if self._pool else None
        return _MAGIC + json.dumps((self._agent.ticket, layout)).encode()

    def add_remote_agent(self, metadata: bytes) -> Remote:
        if not metadata.startswith(_MAGIC):
            raise ferry.InvalidError(
                "ferry: the other server does not run this release of Ferry's connector; "
                "both must have the same kv_connector, and the same release of Ferry"
            )
        ticket, pool = json.loads(metadata.removeprefix(_MAGIC))
        layout = Layout(pool[0], tuple(Array(*array) for array in pool[1])) if pool else None
        remote = Remote(self._agent.connect(ticket), layout)
        _logger.info("connected to worker %s by %s", remote, remote.peer.path)
        return remote

    def check_remote_metadata(self, remote: Remote) -> bool:
        return remote.peer.error is None

    def remove_remote_agent(self, remote: Remote) -> None:
        """The connection stays, since the other side may be using it."""
        remote.latest = None

    def send_notif(self, remote: Remote, notif_msg: bytes) -> None:
        self.notify(remote.peer, notif_msg)

    def get_new_notifs(self) -> dict[str, list[bytes]]:
        """vLLM does not ask who sent them."""
        return {"": [notification.data for notification in self._agent.notifications()]}

    # NIXL's methods for transfers.

    def make_prepped_xfer(
        self,
        operation: str,
        local: ferry.List,
        local_indices: Numbers,
        remote: RemoteList,
        remote_indices: Numbers,
        notif_msg: bytes | None = None,
    ) -> Transfer:
        if self._current is None:
            raise ferry.InvalidError("ferry: vLLM has made a transfer that belongs to no request")
        share, made = self._current
        lists = (local, local_indices), (remote, remote_indices)
        made.append(Transfer(self._agent, *lists, share, write=operation == "WRITE", notify=notif_msg))
        return made[-1]

    def transfer(self, transfer: Transfer) -> None:
        transfer.start(self._loop)

    def check_xfer_state(self, transfer: Transfer) -> str:
        return "DONE" if transfer.poll() else "PROC"

    def get_xfer_telemetry(self, transfer: Transfer) -> Telemetry:
        if (fallback := transfer.fallback) and fallback != self._fallback:
            self._fallback = fallback
            _logger.warning("KV blocks are not moving by the fastest path: %s", fallback)
        return transfer.telemetry

    def release_xfer_handle(self, transfer: Transfer) -> None:
        transfer.close()

    def _strided(self, address: int, size: int, stride: int, count: int) -> ferry.List:
        start = max(start for start in self._regions if start <= address)
        return self._regions[start].strided(address - start, size, stride, count)

    async def _notify(self, peer: ferry.Peer, message: bytes) -> None:
        try:
            await peer.notify_async(message)
        except ferry.Error as error:
            _logger.debug("a notification was not delivered: %s", error)
            self.on_failed_notification()

    async def _stop(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._loop.stop()
