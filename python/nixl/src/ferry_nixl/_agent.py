"""nixlAgent, the lower of NIXL's two layers. It checks names and handles, and leaves all else to libferry."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import ferry

from . import _backends
from ._backends import BLOCK, DRAM, FILE, OBJ, PLUGINS, VRAM, Plugin
from ._config import nixlAgentConfig
from ._core import Core, Indices
from ._enums import nixl_cost_t, nixl_mem_t, nixl_status_t, nixl_xfer_op_t
from ._errors import (
    failure,
    nixlBackendError,
    nixlInvalidParamError,
    nixlNoTelemetryError,
    nixlNotFoundError,
    nixlNotSupportedError,
    nixlRemoteDisconnectError,
)
from ._forms import expect, to_indices
from ._lists import Rows, as_bytes, as_text, nixlRegDList, nixlRemoteDList, nixlXferDList, rows_of_array
from ._transfers import PreparedList, Shape, Transfer, nixlXferTelemetry
from .logging import get_logger

NIXL_INIT_AGENT = ""

Text = str | bytes
Backends = Sequence[int]
Notifications = dict[str, list[bytes]]

_SUCCESS, _IN_PROGRESS = nixl_status_t.NIXL_SUCCESS, nixl_status_t.NIXL_IN_PROG
_WHOLE = "metadata"  # the label of an agent's complete metadata
_backend_handles = itertools.count(1)


class _Backend(NamedTuple):
    name: str
    plugin: Plugin
    params: dict[str, str]
    bit: int


class nixlAgent:
    """One endpoint, with integers for handles. Every method may be called on any thread."""

    def __init__(self, name: Text, config: nixlAgentConfig, /) -> None:
        if not name:
            raise ValueError("an agent needs a name")
        expect(config, nixlAgentConfig)
        _announce()
        self._name = as_text(name)
        self._listen_port = config.listenPort if config.useListenThread else None
        self._has_telemetry = _wants_telemetry(config.captureTelemetry)
        self._lists: dict[int, PreparedList] = {}
        self._transfers: dict[int, Transfer] = {}

        self._creating = threading.Lock()
        self._started: Core | None = None
        self._planned = ""  # the first networked back end that is to come, which then chooses the transports
        self._backends: dict[int, _Backend] = {}  # replaced and never changed, so that readers need no lock
        self._devices: dict[int, bytes] = {}

    @property
    def _core(self) -> Core:
        """The agent in the library. It starts with the first back end, which chooses the transports."""
        if self._started is None:
            raise failure(nixlNotFoundError, "the agent has no back end")
        return self._started

    def _listen(self) -> None:
        """Open the listen port without a back end. The transports will be those of UCX."""
        with self._creating:
            self._started = self._started or Core(self._name, "UCX", False, self._listen_port)

    # Back ends

    def getAvailPlugins(self) -> list[str]:
        return sorted(PLUGINS)

    def getPluginParams(self, name: str, /) -> tuple[dict[str, str], list[str]]:
        plugin = _backends.plugin_named(name)
        return dict.fromkeys(plugin.params, ""), plugin.type_names()

    def getBackendParams(self, backend: int, /) -> tuple[dict[str, str], list[str]]:
        found = self._named([backend])[backend]
        return dict(found.params), found.plugin.type_names()

    def createBackend(self, name: str, params: Mapping[str, str], /) -> int:
        backend = _Backend(name, _backends.plugin_named(name), dict(params), _backends.bit_of(name))
        with self._creating:
            if any(other.name == name for other in self._backends.values()):
                raise failure(nixlInvalidParamError, f"the agent has back end {name} already")
            core = self._started or Core(self._name, self._planned or name, backend.plugin.networked, self._listen_port)
            if backend.plugin.networked:
                core.listen()
            elif name == "OBJ":
                core.use_bucket(_backends.bucket_settings(backend.params))
            elif name == "GUSLI":
                self._devices = _backends.block_devices(backend.params.get("config_file", ""))
            handle = next(_backend_handles)
            self._started, self._backends = core, self._backends | {handle: backend}
        return handle

    def _named(self, backends: Backends) -> dict[int, _Backend]:
        """Return the back ends that are named, or else all of them."""
        try:
            return {handle: self._backends[handle] for handle in backends} if backends else self._backends
        except KeyError as error:
            raise failure(nixlInvalidParamError, f"{error} is not one of this agent's back ends") from None

    def _supporting(self, backends: Backends, *types: nixl_mem_t, networked: bool = False) -> list[int]:
        """Return those of the named back ends that take the types. There is at least one."""
        named = self._named(backends)
        found = [handle for handle, backend in named.items() if backend.plugin.takes(types, networked)]
        if not found:
            wanted = " and ".join(kind.name for kind in types) + (" to another agent" if networked else "")
            raise failure(nixlNotFoundError, f"none of the back ends {_names(named)} supports {wanted}")
        return found

    def _network(self, backends: Backends, otherwise: type[Exception]) -> Core:
        named = self._named(backends)
        for backend in named.values():
            if backend.plugin.networked:
                return self._core
        raise failure(otherwise, f"none of the back ends {_names(named)} reaches other agents")

    # Registration

    def registerMem(self, descs: nixlRegDList, backends: Backends = ()) -> nixl_status_t:
        """Register all of the descriptors or none."""
        expect(descs, nixlRegDList)
        kind = descs.getType()
        bits = self._bits(self._supporting(backends, kind))
        texts = None if kind in (DRAM, VRAM) else descs.texts
        if kind == BLOCK:
            texts = [self._devices.get(device) or text for _, _, device, text in descs]
        self._core.register(descs, texts, bits)
        return _SUCCESS

    def deregisterMem(self, descs: nixlRegDList, backends: Backends = ()) -> nixl_status_t:
        """Undo one registration with each back end. Once this returns, no transfer touches deregistered memory."""
        expect(descs, nixlRegDList)
        named = self._bits(self._named(backends)) if backends else 0
        self._core.deregister(descs, named)
        return _SUCCESS

    def _bits(self, handles: Iterable[int]) -> int:
        return sum(self._backends[handle].bit for handle in handles)

    def queryMem(self, descs: nixlRegDList, backend: int) -> list[dict[str, str] | None]:
        expect(descs, nixlRegDList)
        name, plugin, *_ = self._named([backend])[backend]
        if FILE in plugin.types:
            return [_backends.describe_file(text) for text in descs.texts]
        if OBJ not in plugin.types:
            raise failure(nixlNotSupportedError, f"back end {name} has neither files nor objects")
        sizes = self._core.object_sizes([text or b"%d" % device for _, _, device, text in descs])
        return [{"size": str(size)} if size >= 0 else None for size in sizes]

    # Lists

    def prepXferDlist(self, *positional: Any, **named: Any) -> int:
        """Take ([agent_name,] descs, backend=[]), or for an N x 5 array (agent_name, mem_type, descs, backend=[])."""
        if "mem_type" in named or any(isinstance(argument, nixl_mem_t) for argument in positional):
            return self._prepare_strided(*positional, **named)
        if "agent_name" in named or (positional and isinstance(positional[0], Text)):
            return self._prepare_plain(*positional, **named)
        return self._prepare_plain(NIXL_INIT_AGENT, *positional, **named)

    def _prepare_plain(self, agent_name: Text, descs: nixlXferDList, backend: Backends = ()) -> int:
        expect(descs, nixlXferDList)
        return self._prepare(agent_name, descs.getType(), descs.rows, backend)

    def _prepare_strided(self, agent_name: Text, mem_type: nixl_mem_t, descs: Any, backend: Backends = ()) -> int:
        return self._prepare(agent_name, mem_type, rows_of_array(descs, 5), backend)

    def _prepare(self, owner: Text, kind: nixl_mem_t, rows: Rows, backends: Backends) -> int:
        prepared = self._resolve(as_text(owner), kind, rows, backends)
        self._lists[prepared.handle] = prepared
        return prepared.handle

    def _resolve(self, owner: str, kind: nixl_mem_t, rows: Rows, backends: Backends) -> PreparedList:
        self._supporting(backends, kind)
        return PreparedList(self._core, self._core.resolve(owner, kind, rows), owner, kind)

    def releasedDlistH(self, handle: int, /) -> nixl_status_t:
        if prepared := self._lists.pop(handle, None):
            prepared.release()
        return _SUCCESS

    def prepMemView(self, dlist: nixlXferDList | nixlRemoteDList, backends: Backends = ()) -> NoReturn:
        raise failure(nixlBackendError, "Ferry has no memory views, as a GPU kernel cannot start its transfers")

    def releaseMemView(self, mvh: int) -> None:
        """Do nothing, as NIXL does for a view that it does not know."""

    # Transfers

    def makeXferReq(
        self,
        operation: nixl_xfer_op_t,
        local_side: int,
        local_indices: Any,
        remote_side: int,
        remote_indices: Any,
        notif_msg: Text = "",
        backend: Backends = (),
        skip_desc_merg: bool = False,
    ) -> int:
        picks = to_indices(local_indices), to_indices(remote_indices)
        if len(picks[0]) != len(picks[1]) or not len(picks[0]):
            raise failure(nixlInvalidParamError, f"there are {len(picks[0])} local and {len(picks[1])} remote indices")
        local, remote = self._lists.get(local_side), self._lists.get(remote_side)
        if local is None or remote is None:
            raise _stale_handle()
        if local.owner or not remote.owner:
            raise failure(nixlInvalidParamError, "the local side must be prepared for no agent, and the remote for one")
        return self._pair(operation, local, remote, picks, len(picks[0]), notif_msg, backend)

    def createXferReq(
        self,
        operation: nixl_xfer_op_t,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Text,
        notif_msg: Text = "",
        backend: Backends = (),
    ) -> int:
        expect(local_descs, nixlXferDList)
        expect(remote_descs, nixlXferDList)
        if (pairs := local_descs.descCount()) != remote_descs.descCount():
            raise failure(nixlInvalidParamError, f"{local_descs} and {remote_descs} do not pair up")
        if not pairs or not remote_agent:
            raise failure(nixlNotFoundError, "a transfer needs descriptors, and the name of a remote agent")
        local = self._resolve(NIXL_INIT_AGENT, local_descs.getType(), local_descs.rows, backend)
        remote = self._resolve(as_text(remote_agent), remote_descs.getType(), remote_descs.rows, backend)
        return self._pair(operation, local, remote, (None, None), pairs, notif_msg, backend)

    def _pair(
        self,
        operation: nixl_xfer_op_t,
        local: PreparedList,
        remote: PreparedList,
        picks: tuple[Indices | None, Indices | None],
        pairs: int,
        message: Text,
        backends: Backends,
    ) -> int:
        expect(operation, nixl_xfer_op_t)
        core, message, is_local = self._core, as_bytes(message or b""), remote.owner == self._name
        backend = self._supporting(backends, local.mem_type, remote.mem_type, networked=not is_local)[0]
        here, there = (local.handle, picks[0]), (remote.handle, picks[1])
        handle, size = (
            core.prepare(there, here) if operation == nixl_xfer_op_t.NIXL_WRITE else core.prepare(here, there)
        )
        shape = Shape(backend, size, pairs, is_local, is_storage=remote.mem_type not in (DRAM, VRAM))
        self._transfers[handle] = Transfer(core, handle, shape, message)
        return handle

    def _transfer(self, handle: int) -> Transfer:
        try:
            return self._transfers[handle]
        except KeyError:
            raise _stale_handle() from None

    def postXferReq(self, reqh: int, notif_msg: Text = "") -> nixl_status_t:
        """Post the transfer, which then needs no further call to finish or to notify its peer."""
        self._transfer(reqh).post(as_bytes(notif_msg) if notif_msg else b"")
        return _IN_PROGRESS

    def getXferStatus(self, handle: int, /) -> nixl_status_t:
        return _SUCCESS if self._transfer(handle).poll() else _IN_PROGRESS

    def getXferTelemetry(self, reqh: int) -> nixlXferTelemetry:
        if not self._has_telemetry:
            raise failure(nixlNoTelemetryError, "neither capture_telemetry nor NIXL_TELEMETRY_ENABLE is on")
        return self._transfer(reqh).telemetry()

    def estimateXferCost(self, req_handle: int) -> tuple[int, int, int]:
        """Return microseconds by a fixed model, a margin that is as large, and the method."""
        duration = self._transfer(req_handle).estimate_us()
        return duration, duration, nixl_cost_t.NIXL_COST_ANALYTICAL_BACKEND.value

    def queryXferBackend(self, handle: int, /) -> int:
        return self._transfer(handle).shape.backend

    def releaseXferReq(self, handle: int, /) -> nixl_status_t:
        if transfer := self._transfers.get(handle):
            transfer.release()
            self._transfers.pop(handle, None)  # last, so that a second thread waits too
        return _SUCCESS

    # Notifications

    def genNotif(self, remote_agent: Text, msg: Text, backends: Backends = ()) -> nixl_status_t:
        self._network(backends, nixlBackendError).notify(as_text(remote_agent), as_bytes(msg))
        return _SUCCESS

    def getNotifs(self, notif_map: Mapping[str, Sequence[bytes]], backends: Backends = ()) -> Notifications:
        """Return a copy of the map, with the messages that have come since the last call."""
        core = self._network(backends, nixlBackendError)
        return core.notifications({name: list(old) for name, old in notif_map.items()} if notif_map else {})

    # Metadata

    def getLocalMD(self) -> bytes:
        return self._network((), nixlInvalidParamError).metadata(DRAM, None)

    def getLocalPartialMD(self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Backends = ()) -> bytes:
        expect(descs, nixlRegDList)
        return self._network(backends, nixlInvalidParamError).metadata(descs.getType(), descs.rows)

    def loadRemoteMD(self, metadata: Text, /) -> bytes:
        return self._network((), nixlBackendError).add_remote(as_bytes(metadata))

    def invalidateRemoteMD(self, name: Text, /) -> nixl_status_t:
        if as_text(name) == self._name:
            return nixl_status_t.NIXL_ERR_INVALID_PARAM
        try:
            self._core.remove_remote(as_text(name))
        except nixlNotFoundError:
            return nixl_status_t.NIXL_ERR_NOT_FOUND
        return _SUCCESS

    def checkRemoteMD(self, name: Text, descs: nixlXferDList, /) -> nixl_status_t:
        expect(descs, nixlXferDList)
        try:
            self._core.check(as_text(name), descs)
        except (nixlNotFoundError, nixlRemoteDisconnectError):
            return nixl_status_t.NIXL_ERR_NOT_FOUND
        return _SUCCESS

    def makeConnection(self, name: Text, backends: Backends, /) -> nixl_status_t:
        """Check that the agent is known, and has not been lost. loadRemoteMD has begun to connect."""
        self._named(backends)
        self._core.check(as_text(name), nixlXferDList(DRAM))
        return _SUCCESS

    def sendLocalMD(self, ip_addr: str = "", port: int = 0) -> None:
        self._network((), nixlInvalidParamError).send(_address(ip_addr, port), _WHOLE, self.getLocalMD())

    def sendLocalPartialMD(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Backends = (),
        ip_addr: str = "",
        port: int = 0,
        label: str = "",
    ) -> None:
        if not ip_addr and not label:
            raise failure(nixlInvalidParamError, "partial metadata needs an address or a label")
        metadata = self.getLocalPartialMD(descs, inc_conn_info, backends)
        self._core.send(_address(ip_addr, port), label, metadata)

    def fetchRemoteMD(self, remote_agent: Text, ip_addr: str = "", port: int = 0, label: str = "") -> None:
        core = self._network((), nixlInvalidParamError)
        core.fetch(as_text(remote_agent), _address(ip_addr, port), label or _WHOLE)

    def invalidateLocalMD(self, ip_addr: str = "", port: int = 0) -> None:
        self._network((), nixlInvalidParamError).withdraw(_address(ip_addr, port))


@functools.cache
def _announce() -> None:
    get_logger(__name__).info("Ferry %s is in use in place of NIXL", ferry.__version__)


def _wants_telemetry(configured: bool) -> bool:
    setting = os.environ.get("NIXL_TELEMETRY_ENABLE", "").strip().lower()
    return setting in ("y", "yes", "on", "true", "enable", "1") if setting else configured


def _names(backends: dict[int, _Backend]) -> list[str]:
    return [backend.name for backend in backends.values()]


def _stale_handle() -> Exception:
    return failure(nixlInvalidParamError, "the handle has been released, or is another agent's")


def _address(host: str, port: int) -> str:
    if not host:
        return ""
    if not 0 < port < 1 << 16:
        raise failure(nixlInvalidParamError, f"there is no port {port}")
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
