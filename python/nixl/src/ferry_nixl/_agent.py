"""nixlAgent, the lower of NIXL's two layers. It checks names and handles, and leaves all else to libferry."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, cast

from ferry._exit import Finalizer

import ferry
from ferry import _native

from . import _backends
from ._backends import BLOCK, DRAM, FILE, OBJ, PLUGINS, VRAM, Plugin
from ._config import nixlAgentConfig
from ._core import Core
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
from ._meanings import OF_CALL, OF_LOCAL_TRANSFER, OF_REMOTE_TRANSFER
from ._transfers import PreparedList, Route, estimate_us
from .logging import get_logger

NIXL_INIT_AGENT = ""

Text = str | bytes
Backends = Sequence[int]
Notifications = dict[str, list[bytes]]
_RouteKey = tuple[
    nixl_xfer_op_t, nixl_mem_t, nixl_mem_t, bool
]  # with the local type, the remote, and whether to itself

_SUCCESS, _IN_PROGRESS = nixl_status_t.NIXL_SUCCESS, nixl_status_t.NIXL_IN_PROG
_WHOLE = "metadata"  # the label of an agent's complete metadata
_backend_handles = itertools.count(1)


class _Backend(NamedTuple):
    name: str
    plugin: Plugin
    params: dict[str, str]
    bit: int


class _NoCore:
    """Stands in for a Core, and refuses every call."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # which a debugger may ask for
            raise AttributeError(name)
        raise failure(nixlNotFoundError, "the agent has no back end")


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
        self._transfers: dict[int, Route] = {}  # _native.TransferOwner uses it too
        Finalizer(self, _close_all, self._lists, self._transfers)

        self._creating = threading.Lock()
        self._core = cast(Core, _NoCore())  # until the first back end, which chooses the transports
        self._planned = ""  # the first networked back end that is to come, which then chooses the transports
        self._backends: dict[int, _Backend] = {}  # replaced and never changed, so that readers need no lock
        self._devices: dict[int, bytes] = {}

        # What follows from the back ends, so that frequent calls need not search them.
        self._networked: Core | None = None
        self._routes: dict[tuple[object, ...], Route] = {}  # by a _RouteKey, and then any back ends that were named
        self._pairs: dict[tuple[nixl_xfer_op_t, int, int], Route] = {}  # by two lists, until any is released
        self._registrars: dict[tuple[object, ...], int] = {}  # replaced after each new back end

    def _listen(self) -> None:
        """Open the listen port without a back end. The transports will be those of UCX."""
        with self._creating:
            self._core = self._start("UCX", networked=False)

    def _start(self, backend: str, networked: bool) -> Core:
        """Return the agent in the library, or else a new one."""
        if isinstance(self._core, _NoCore):
            return Core(self._name, backend, networked, self._listen_port)
        return self._core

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
            core = self._start(self._planned or name, backend.plugin.networked)
            if backend.plugin.networked:
                core.listen()
            elif name == "OBJ":
                core.use_bucket(_backends.bucket_settings(backend.params))
            elif name == "AZURE_BLOB":
                core.use_bucket(_backends.container_settings(backend.params))
            elif name == "GUSLI":
                self._devices = _backends.block_devices(backend.params)
            elif name == "HF3FS":
                get_logger(__name__).warning("HF3FS is the same as POSIX, since Ferry lacks 3FS's user-space I/O")
            handle = next(_backend_handles)
            self._core, self._backends = core, self._backends | {handle: backend}
            self._networked, self._registrars = core if backend.plugin.networked else self._networked, {}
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
        if self._networked and not backends:
            return self._networked
        named = self._named(backends)
        for backend in named.values():
            if backend.plugin.networked:
                return self._core
        raise failure(otherwise, f"none of the back ends {_names(named)} reaches other agents")

    # Registration

    def registerMem(self, descs: nixlRegDList, backends: Backends = ()) -> nixl_status_t:
        """Register all of the descriptors or none."""
        if type(descs) is not nixlRegDList:
            expect(descs, nixlRegDList)
        kind, known = descs._type, self._registrars
        if (bits := known.get(key := (kind, *backends))) is None:
            bits = known[key] = self._bits(self._supporting(backends, kind))
        texts = descs.texts if descs._texts and kind not in (DRAM, VRAM) else None
        if kind == BLOCK:
            texts = [self._devices.get(device) or text for _, _, device, text in descs]
        self._core.register(descs, texts, bits)
        return _SUCCESS

    def deregisterMem(self, descs: nixlRegDList, backends: Backends = ()) -> nixl_status_t:
        """Undo one registration with each back end. Once this returns, no transfer touches deregistered memory."""
        if type(descs) is not nixlRegDList:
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
        return self._prepare(agent_name, descs.getType(), descs._rows, backend)

    def _prepare_strided(self, agent_name: Text, mem_type: nixl_mem_t, descs: Any, backend: Backends = ()) -> int:
        return self._prepare(agent_name, mem_type, rows_of_array(descs, 5), backend, strided=True)

    def _prepare(
        self, owner: Text, kind: nixl_mem_t, rows: Rows | bytearray, backends: Backends, strided: bool = False
    ) -> int:
        prepared = PreparedList(as_text(owner), kind)
        self._supporting(backends, kind)
        handle = self._core.resolve(prepared.owner, kind, rows, strided)
        self._lists[handle] = prepared
        return handle

    def releasedDlistH(self, handle: int, /) -> nixl_status_t:
        if self._lists.pop(handle, None):
            self._pairs.clear()
            _native.close(handle)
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
        route = self._pairs.get((operation, local_side, remote_side))
        if route is None or backend or type(operation) is not nixl_xfer_op_t:
            route = self._pair(operation, local_side, remote_side, backend)
        message = as_bytes(notif_msg) if notif_msg else None
        try:
            handle = _native.nixl_pick_transfer(
                route.agent, route.how, local_side, local_indices, remote_side, remote_indices, to_indices, message
            )
        except ferry.Error as error:
            raise OF_CALL.translate(error) from None
        self._transfers[handle] = route
        return handle

    def createXferReq(
        self,
        operation: nixl_xfer_op_t,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Text,
        notif_msg: Text = "",
        backend: Backends = (),
    ) -> int:
        if not (isinstance(local_descs, nixlXferDList) and isinstance(remote_descs, nixlXferDList)):
            raise TypeError(
                f"two nixlXferDList are needed, not a {type(local_descs).__name__} and a {type(remote_descs).__name__}"
            )
        here, there = local_descs._rows, remote_descs._rows
        if not (here or there) or not remote_agent:
            raise failure(nixlNotFoundError, "a transfer needs descriptors, and the name of a remote agent")
        owner = remote_agent if type(remote_agent) is str else as_text(remote_agent)
        local_type, remote_type = local_descs._type, remote_descs._type
        key = operation, local_type, remote_type, owner == self._name
        if backend or (route := self._routes.get(key)) is None or type(operation) is not nixl_xfer_op_t:
            route = self._route(key, backend)
        message = as_bytes(notif_msg) if notif_msg else None
        try:
            handle = _native.nixl_resolve_transfer(
                route.agent, route.how, local_type, here, owner, remote_type, there, message
            )
        except ferry.Error as error:
            raise OF_CALL.translate(error) from None
        self._transfers[handle] = route
        return handle

    def _pair(self, operation: nixl_xfer_op_t, local_side: int, remote_side: int, backends: Backends) -> Route:
        local, remote = self._lists.get(local_side), self._lists.get(remote_side)
        if local is None or remote is None:
            _refuse_handle()
        if local.owner or not remote.owner:
            raise failure(nixlInvalidParamError, "the local side must be prepared for no agent, and the remote for one")
        route = self._route((operation, local.mem_type, remote.mem_type, remote.owner == self._name), backends)
        if not backends:
            self._pairs[operation, local_side, remote_side] = route
        return route

    def _route(self, key: _RouteKey, backends: Backends) -> Route:
        """The first back end that will do is chosen, so a later one changes no route."""
        operation, local, remote, to_self = key
        expect(operation, nixl_xfer_op_t)
        if known := self._routes.get(named := (*key, *backends)):
            return known
        backend = self._supporting(backends, local, remote, networked=not to_self)[0]
        how = _native.NIXL_WRITE if operation == nixl_xfer_op_t.NIXL_WRITE else 0
        how |= (_native.NIXL_TO_SELF if to_self else 0) | (0 if remote in (DRAM, VRAM) else _native.NIXL_STORAGE)
        meanings = OF_LOCAL_TRANSFER if to_self else OF_REMOTE_TRANSFER
        return self._routes.setdefault(named, Route(self._core._handle, how, backend, meanings))

    def postXferReq(self, reqh: int, notif_msg: Text = "") -> nixl_status_t:
        """Post the transfer, which needs no further call to finish or to notify its peer. A small one may be done."""
        route = self._transfers.get(reqh) or _refuse_handle()
        try:
            return _SUCCESS if _native.nixl_post(reqh, as_bytes(notif_msg) if notif_msg else None) else _IN_PROGRESS
        except ferry.Error as error:
            raise route.meanings.translate(error) from None

    def getXferStatus(self, handle: int, /) -> nixl_status_t:
        route = self._transfers.get(handle) or _refuse_handle()
        try:
            return _SUCCESS if _native.nixl_poll(handle) else _IN_PROGRESS
        except ferry.Error as error:
            raise route.meanings.translate(error) from None

    def getXferTelemetry(self, reqh: int) -> _native.nixlXferTelemetry:
        if not self._has_telemetry:
            raise failure(nixlNoTelemetryError, "neither capture_telemetry nor NIXL_TELEMETRY_ENABLE is on")
        route = self._transfers.get(reqh) or _refuse_handle()
        try:
            return _native.nixl_get_telemetry(reqh)
        except ferry.Error as error:
            raise route.meanings.translate(error) from None

    def estimateXferCost(self, req_handle: int) -> tuple[int, int, int]:
        """Return microseconds by a fixed model, a margin that is as large, and the method."""
        with (self._transfers.get(req_handle) or _refuse_handle()).meanings:
            duration = estimate_us(_native.get_number(req_handle, _native.SIZE))
        return duration, duration, nixl_cost_t.NIXL_COST_ANALYTICAL_BACKEND.value

    def queryXferBackend(self, handle: int, /) -> int:
        return (self._transfers.get(handle) or _refuse_handle()).backend

    def releaseXferReq(self, handle: int, /) -> nixl_status_t:
        """Cancel the transfer if it is in flight. Once this returns, it no longer touches local memory."""
        if handle in self._transfers:
            _native.close(handle)
            self._transfers.pop(handle, None)  # last, so that a second thread waits too
        return _SUCCESS

    # Notifications

    def genNotif(self, remote_agent: Text, msg: Text, backends: Backends = ()) -> nixl_status_t:
        self._network(backends, nixlBackendError).notify(remote_agent, as_bytes(msg))
        return _SUCCESS

    def getNotifs(self, notif_map: Mapping[str, Sequence[bytes]], backends: Backends = ()) -> Notifications:
        """Return a copy of the map, with the messages that have come since the last call."""
        core = self._networked
        if core is None or backends:
            core = self._network(backends, nixlBackendError)
        try:
            new = _native.nixl_notifications(core._handle)
        except ferry.Error as error:
            raise OF_CALL.translate(error) from None
        if not notif_map:
            return new
        return {name: [*old, *new.pop(name, ())] for name, old in notif_map.items()} | new

    # Metadata

    def getLocalMD(self) -> bytes:
        return self._network((), nixlInvalidParamError).metadata(None)

    def getLocalPartialMD(self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Backends = ()) -> bytes:
        expect(descs, nixlRegDList)
        return self._network(backends, nixlInvalidParamError).metadata(descs)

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


def _close_all(*tables: dict[int, Any]) -> None:
    for table in tables:
        while table:
            _native.close(table.popitem()[0])


@functools.cache
def _announce() -> None:
    get_logger(__name__).info("Ferry %s is in use in place of NIXL", ferry.__version__)


def _wants_telemetry(configured: bool) -> bool:
    setting = os.environ.get("NIXL_TELEMETRY_ENABLE", "").strip().lower()
    return setting in ("y", "yes", "on", "true", "enable", "1") if setting else configured


def _names(backends: dict[int, _Backend]) -> list[str]:
    return [backend.name for backend in backends.values()]


def _refuse_handle() -> NoReturn:
    raise failure(nixlInvalidParamError, "the handle has been released, or is another agent's")


def _address(host: str, port: int) -> str:
    if not host:
        return ""
    if not 0 < port < 1 << 16:
        raise failure(nixlInvalidParamError, f"there is no port {port}")
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
