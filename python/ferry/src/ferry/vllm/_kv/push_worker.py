"""The worker of FerryPushConnector. It keeps the geometry of vLLM's, and matches requests and ends loads by itself."""

import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ferry

from . import base
from .base import logger
from .transfer import Transfer

# isort: split
import msgspec
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_worker, metadata, push_worker

# These begin a message. vLLM's own begin with "HB:" or a share's name, which has no space.
_REGISTER, _REFUSE = b"REGISTER ", b"REFUSE "

Server = tuple[str, str, int, int]  # an engine's ID, its side channel's host and port, and its tensor parallelism


@dataclass
class Registration:
    """What a decoder's worker sends to the prefill server's."""

    share: str
    blocks: tuple[list[int], ...]
    key: str
    prefilled: bool  # the prefill server has already replied to this request
    decoder: Server


@dataclass
class _Load:
    """A registration at the decoder."""

    registration: Registration
    deadline: float
    handshake: Future[Any] | None = None
    sent: bool = False


@dataclass
class _Push:
    """A registration at the prefill server."""

    registration: Registration
    deadline: float  # for its request to arrive
    handshake: Future[Any] | None = None
    peers: list[ferry.Peer] = field(default_factory=list)  # the decoder's workers that have sent it
    transfers: list[Transfer] = field(default_factory=list)


class Worker(base.Worker, push_worker.NixlPushConnectorWorker):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        option = self.kv_transfer_config.get_from_extra_config
        self._lease = float(option("kv_lease_duration", 30))
        self._load_timeout = float(option("push_registration_timeout", option("decoder_kv_blocks_ttl", 480)))
        # For everything. The engine's thread holds it in each call, and the thread that receives for each message.
        self._lock = threading.RLock()
        self._loads: dict[str, _Load] = {}  # by the name of the share
        self._waiting: dict[str, _Push] = {}  # likewise, oldest first
        self._keys: dict[str, str] = {}  # of the requests that have arrived and not ended, by ID
        self._finished: dict[str, base.Groups] = {}  # the blocks of those that wait for a decoder
        self._writing: dict[str, _Push] = {}

    def start_load_kv(self, step: Any) -> None:
        for blocks in step.ferry.finished.values():
            self._save_to_host_buffer(blocks)
        with self._lock:
            super().start_load_kv(step)
            if self.pcp_rank > 0 and not self.pcp_dcp_sharded:  # the first rank has the same blocks
                return
            for name, (request_id, blocks, registration) in step.ferry.allocated.items():
                self._announce(name, request_id)
                self.nixl_wrapper.share(name, blocks, ferry.WRITE)
                self._loads[name] = _Load(registration, time.monotonic() + self._load_timeout)
            for name in step.ferry.aborted & self._loads.keys():
                del self._loads[name]
                self._failed_recv_reqs.put(name)
            self._keys |= step.ferry.arrived
            self._finished |= step.ferry.finished
            for request_id in step.reqs_not_processed:
                self._keys.pop(request_id, None)
            self._advance_pushes()

    def get_transfer_results(self) -> Any:
        with self._lock:
            self._advance_loads()
            self._advance_pushes()
            done, failed = self._pop_done_transfers(self._sending_transfers)
            for request_id in done | failed:
                self._reqs_to_send.pop(request_id, None)
                self._reqs_to_process.discard(request_id)
                self._end(request_id, "its write failed" if request_id in failed else None)

            results = base_worker.NixlBaseConnectorWorker.get_transfer_results(self)
            for request_id in results.finished_sending:
                self._end(request_id, "its lease ended during the write")
            results.finished_sending |= done | failed
            results.failed_recving = {self._request_ids[name] for name in results.failed_recving}
            for name in results.finished_recving:
                self._loads.pop(name, None)
                self.consumer_notification_counts_by_req.pop(name, None)
            results.finished_recving = {self._fence(name) for name in results.finished_recving}
            return results

    def _push_writer_loop(self) -> None:
        """Is vLLM's thread. It receives even while the engine is idle, so that a late decoder is refused."""
        while not self._push_writer_stop.is_set():
            notification = None
            with suppress(ferry.TimeoutError):
                notification = self.nixl_wrapper.next_notification(0.25)
            with self._lock:
                try:
                    if notification:
                        self._receive(*notification)
                    self._advance_pushes()
                except Exception:
                    logger.exception("A message from another server could not be handled")

    def _receive(self, peer: ferry.Peer, message: bytes) -> None:
        if message.startswith(_REGISTER):
            registration = msgspec.msgpack.decode(message.removeprefix(_REGISTER), type=Registration)
            deadline = time.monotonic() + (0 if registration.prefilled else self._lease)
            self._waiting.setdefault(registration.share, _Push(registration, deadline)).peers.append(peer)
        elif message.startswith(_REFUSE):
            name, _, reason = message.removeprefix(_REFUSE).decode().partition(" ")
            self._fail_load(name, f"the prefill server will not send it: {reason}")
        else:
            self._pending_completion_notifs.put(message)

    def _is_connected(self, state: _Load | _Push, server: Server, **options: Any) -> bool:
        """Begins a handshake if there has been none, or the server has been lost since. It raises one's failure."""
        if state.handshake and state.handshake.done():
            state.handshake.result()
        self._forget_if_lost(server[0])
        state.handshake = self._ensure_handshake(*server, **options)
        return state.handshake is None

    def _forget_if_lost(self, engine_id: str) -> None:
        if not all(map(self.nixl_wrapper.check_remote_metadata, self._remote_agents.get(engine_id, {}).values())):
            self._cleanup_remote_engine(engine_id, log_eviction=False)

    def _cleanup_remote_engine(self, engine_id: str, *, log_eviction: bool = True) -> None:
        for name, load in list(self._loads.items()):
            if load.sent and self._recving_metadata[name].remote.engine_id == engine_id:
                self._fail_load(name, "the prefill server has been lost")
        super()._cleanup_remote_engine(engine_id, log_eviction=log_eviction)

    # The decoder.

    def _advance_loads(self) -> None:
        for engine_id in {self._recving_metadata[name].remote.engine_id for name in self._loads}:
            self._forget_if_lost(engine_id)
        now = time.monotonic()
        for name, load in list(self._loads.items()):
            if now >= load.deadline:
                self._fail_load(name, f"it has not come in {self._load_timeout:g} seconds")
            elif not load.sent:
                try:
                    self._register(load, self._recving_metadata[name])
                except Exception as error:
                    self._fail_load(name, f"the handshake with the prefill server failed: {error}")

    def _register(self, load: _Load, meta: Any) -> None:
        server = meta.remote.engine_id, meta.remote.host, meta.remote.port, meta.tp_size
        if self._is_connected(load, server, pp_size=meta.pp_size, notif_agents_only=True):
            for remote in self._remote_agents[meta.remote.engine_id].values():
                self.nixl_wrapper.notify(remote.peer, _REGISTER + msgspec.msgpack.encode(load.registration))
            load.sent = True

    def _fail_load(self, name: str, reason: str) -> None:
        if self._loads.pop(name, None):
            logger.error("The KV cache of request %s was not loaded: %s", name, reason)
            self.xfer_stats.record_failed_transfer()
            self._failed_recv_reqs.put(name)

    # The prefill server.

    def _advance_pushes(self) -> None:
        if not self._waiting:
            return
        live, now = set(self._keys.values()), time.monotonic()
        finished = {self._keys[request_id]: request_id for request_id in self._finished}
        # The newest comes first, since an older one with its key is probably of a request that was aborted and retried.
        for name, push in reversed(list(self._waiting.items())):
            key = push.registration.key
            try:
                if key in live:
                    push.deadline = now
                    if key in finished and self._is_ready(push):
                        self._write(finished.pop(key), self._waiting.pop(name))
                elif now >= push.deadline:
                    self._refuse(self._waiting.pop(name), "it holds no request with this ID and prompt")
            except Exception as error:
                self._refuse(self._waiting.pop(name), f"its handshake with the decoder failed: {error}")

    def _is_ready(self, push: _Push) -> bool:
        """Reports whether each of the decoder's workers that this one writes to has announced its share."""
        decoder = push.registration.decoder
        return self._is_connected(push, decoder) and len(push.peers) >= len(self._remote_agents[decoder[0]])

    def _write(self, request_id: str, push: _Push) -> None:
        blocks, registration = self._finished.pop(request_id), push.registration
        engine_id, host, port, _ = registration.decoder
        self._writing[request_id] = push
        self._engine_last_active[engine_id] = time.perf_counter()
        self._handle_heartbeat(request_id)
        meta = metadata.ReqMeta(
            local_block_ids=blocks,
            local_physical_block_ids=self._logical_to_kernel_block_ids(
                blocks, self._physical_blocks_per_logical_kv_block
            ),
            tp_size=self.world_size,
            remote=metadata.RemoteMeta(registration.blocks, host, port, engine_id, registration.share),
        )
        try:
            with self.nixl_wrapper.through(registration.share) as push.transfers:
                self._xfer_blocks_for_req(request_id, meta)
            if request_id in self._send_failures or not push.transfers:
                raise ferry.InvalidError("ferry: not every write was started")
        except Exception as error:
            logger.exception("The KV cache of request %s cannot be written to the decoder", request_id)
            self._end(request_id, f"its blocks do not fit the decoder's: {error!r}")  # its lease frees them

    def _end(self, request_id: str, failure: str | None) -> None:
        """Forgets a request. Nothing then reads its blocks, so the scheduler may hear that they are free."""
        self._keys.pop(request_id, None)
        self._finished.pop(request_id, None)
        self._sending_transfers.pop(request_id, None)
        self._send_failures.discard(request_id)
        if push := self._writing.pop(request_id, None):
            for transfer in push.transfers:
                transfer.close()
            if failure:
                self._refuse(push, failure)

    def _refuse(self, push: _Push, reason: str) -> None:
        for peer in push.peers:
            self.nixl_wrapper.notify(peer, _REFUSE + f"{push.registration.share} {reason}".encode())
