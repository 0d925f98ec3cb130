"""nixl_agent, the upper of NIXL's two layers. It turns names and forms into what its nixlAgent takes."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferry import _lib

from . import _bindings as nixlBind
from . import _forms, _lists
from ._agent import Notifications, Text
from ._backends import PLUGINS
from ._bindings import nixlRegDList, nixlRemoteDList, nixlXferDList, nixlXferTelemetry
from ._config import DEFAULT_COMM_PORT, nixl_agent_config, nixl_thread_sync_t
from ._handles import nixl_backend_handle, nixl_prepped_dlist_handle, nixl_xfer_handle
from ._lists import as_bytes, as_text
from .logging import get_logger

__all__ = [
    "DEFAULT_COMM_PORT",
    "get_logger",
    "logger",
    "nixlBind",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]

Names = Sequence[str]

logger = get_logger(__name__)

_STATES = {nixlBind.NIXL_SUCCESS: "DONE", nixlBind.NIXL_IN_PROG: "PROC"}


class nixl_agent:
    """One endpoint. Every method may be called on any thread, and lets other threads run while it waits."""

    def __init__(self, agent_name: str, nixl_conf: nixl_agent_config | None = None, instantiate_all: bool = False):
        if nixl_conf and instantiate_all:
            logger.warning("instantiate_all is ignored, since a configuration is given")
        config = nixl_conf or nixl_agent_config(backends=_usable_plugins() if instantiate_all else ["UCX"])
        self.agent = nixlBind.nixlAgent(agent_name, config._lower())
        self.name = agent_name
        self.nixl_mems = dict(_forms.MEMORY_TYPES)
        self.nixl_ops = {"READ": nixlBind.NIXL_READ, "WRITE": nixlBind.NIXL_WRITE}

        self.notifs: Notifications = {}
        self._notifs_lock = threading.Lock()

        self.plugin_list = self.agent.getAvailPlugins()
        self.plugin_b_options: dict[str, dict[str, str]] = {}
        self.plugin_mem_types: dict[str, list[str]] = {}
        self.backends: dict[str, nixl_backend_handle] = {}
        self.backend_options: dict[str, dict[str, str]] = {}
        self.backend_mems: dict[str, list[str]] = {}

        self.agent._planned = next((b for b in config.backends if b in PLUGINS and PLUGINS[b].networked), "")
        for backend in config.backends:
            if backend not in self.plugin_list:
                logger.warning("Ferry has nothing in the place of back end %s, so it is skipped", backend)
                continue
            threads = PLUGINS[backend].threads_param
            self.create_backend(backend, {threads: str(config.num_threads)} if threads and config.num_threads else {})
        if config.enable_listen:
            self.agent._listen()
        # Scripts look for this line and the one for a back end, so their words are NIXL's.
        logger.info("Initialized NIXL agent: %s", agent_name)

    # Back ends

    def get_plugin_list(self) -> list[str]:
        return self.plugin_list

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        return self.plugin_mem_types[backend] if self._describe_plugin(backend) else []

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        return self.plugin_b_options[backend] if self._describe_plugin(backend) else {}

    def _describe_plugin(self, name: str) -> bool:
        if name not in self.plugin_list:
            logger.warning("There is no plugin %s", name)
            return False
        self.plugin_b_options[name], self.plugin_mem_types[name] = self.agent.getPluginParams(name)
        return True

    def get_backend_mem_types(self, backend: str) -> list[str]:
        return self.backend_mems[backend] if self._has_backend(backend) else []

    def get_backend_params(self, backend: str) -> dict[str, str]:
        return self.backend_options[backend] if self._has_backend(backend) else {}

    def _has_backend(self, name: str) -> bool:
        if name not in self.backends:
            logger.warning("The agent has no back end %s", name)
        return name in self.backends

    def create_backend(self, backend: str, initParams: Mapping[str, str] | None = None) -> None:
        handle = self.agent.createBackend(backend, initParams or {})
        self.backend_options[backend], self.backend_mems[backend] = self.agent.getBackendParams(handle)
        self.backends[backend] = handle
        logger.info("Backend %s was instantiated", backend)

    def _handles(self, names: Names | None) -> Sequence[nixl_backend_handle]:
        return [self.backends[name] for name in names] if names else ()

    # Descriptors

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> nixlXferDList | None:
        return _forms.to_list_or_none(nixlXferDList, descs, mem_type)

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> nixlRegDList | None:
        return _forms.to_list_or_none(nixlRegDList, descs, mem_type)

    def get_remote_descs(self, descs: Any, mem_type: str | None = None) -> nixlRemoteDList | None:
        return _forms.to_list_or_none(nixlRemoteDList, descs, mem_type)

    def get_serialized_descs(self, descs: nixlXferDList | nixlRegDList) -> bytes:
        return _lists.serialize(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> nixlXferDList | nixlRegDList:
        """Undo get_serialized_descs. It is safe on any bytes."""
        return _lists.deserialize(serialized_descs)

    # Registration

    def register_memory(self, reg_list: Any, mem_type: str | None = None, backends: Names = ()) -> nixlRegDList:
        """Register all of the descriptors or none. The memory of tensors stays in place until it is deregistered."""
        descs = _forms.to_list(nixlRegDList, reg_list, mem_type)
        self.agent.registerMem(descs, self._handles(backends) if backends else ())
        return descs

    def deregister_memory(self, dereg_list: nixlRegDList, backends: Names = ()) -> None:
        """Undo one registration with each back end. Once this returns, no transfer touches deregistered memory."""
        self.agent.deregisterMem(dereg_list, self._handles(backends) if backends else ())

    def query_memory(self, reg_list: Any, backend: str, mem_type: str | None = None) -> list[dict[str, str] | None]:
        """Describe each file or object, or give None for one that cannot be found."""
        descs = _forms.to_list(nixlRegDList, reg_list, mem_type)
        if backend not in self.backends:
            raise ValueError(f"the agent has back ends {list(self.backends)}, and no {backend!r}")
        return self.agent.queryMem(descs, self.backends[backend])

    # Lists

    def prep_xfer_dlist(
        self, agent_name: Text, xfer_list: Any, mem_type: str | None = None, backends: Names = ()
    ) -> nixl_prepped_dlist_handle:
        """Resolve descriptors, with no wait on the network. An array is read in place, and nothing of it is kept.

        A row of an N x 5 array is (address, length, device, stride, count), and stands for count descriptors.
        """
        owner = nixlBind.NIXL_INIT_AGENT if agent_name == "NIXL_INIT_AGENT" else agent_name
        if isinstance(xfer_list, np.ndarray) and xfer_list.shape[1:] == (5,):
            if mem_type is None:
                raise ValueError("an N x 5 array needs a mem_type")
            handle = self.agent.prepXferDlist(owner, self.nixl_mems[mem_type], xfer_list, self._handles(backends))
        else:
            handle = self.agent._prepare(owner, *_forms.to_rows(xfer_list, mem_type), self._handles(backends))
        return nixl_prepped_dlist_handle(self.agent, handle)

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    def prep_mem_view(self, dlist: nixlXferDList | nixlRemoteDList, *, backends: Names | None = None) -> int:
        """Raise nixlBackendError, as NIXL does where GPU kernels cannot start transfers."""
        return self.agent.prepMemView(dlist, self._handles(backends))

    def release_mem_view(self, mvh: int) -> None:
        self.agent.releaseMemView(mvh)

    # Transfers

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Any,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Any,
        notif_msg: Text = b"",
        backends: Names = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        handle = self.agent.makeXferReq(
            self.nixl_ops[operation],
            local_xfer_side._handle,
            local_indices,
            remote_xfer_side._handle,
            remote_indices,
            notif_msg,
            self._handles(backends) if backends else (),
        )
        return nixl_xfer_handle(self.agent, handle)

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Text,
        notif_msg: Text = b"",
        backends: Names = (),
    ) -> nixl_xfer_handle:
        handle = self.agent.createXferReq(
            self.nixl_ops[operation],
            local_descs,
            remote_descs,
            remote_agent,
            notif_msg,
            self._handles(backends) if backends else (),
        )
        return nixl_xfer_handle(self.agent, handle)

    def transfer(self, handle: nixl_xfer_handle, notif_msg: Text = b"") -> str:
        """Post the transfer, which needs no further call to finish or to notify its peer. A small one may be "DONE"."""
        return _STATES[self.agent.postXferReq(handle._handle, notif_msg)]

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        """Return "DONE" once every byte is in place, and until then "PROC". A failure is raised."""
        return _STATES[self.agent.getXferStatus(handle._handle)]

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        return self.agent.getXferTelemetry(handle._handle)

    def estimate_xfer_cost(self, req_handle: nixl_xfer_handle) -> tuple[int, int, str]:
        """Return microseconds by a fixed model, a margin that is as large, and the method."""
        duration, margin, _ = self.agent.estimateXferCost(req_handle._handle)
        return duration, margin, "ANALYTICAL_BACKEND"

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        names = {backend: name for name, backend in self.backends.items()}
        return names[self.agent.queryXferBackend(handle._handle)]

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    # Notifications

    def send_notif(self, remote_agent_name: Text, notif_msg: Text, backend: str | None = None) -> None:
        self.agent.genNotif(remote_agent_name, notif_msg, [self.backends[backend]] if backend else ())

    def get_new_notifs(self, backends: Names = ()) -> Notifications:
        return self.agent.getNotifs({}, self._handles(backends) if backends else ())

    def update_notifs(self, backends: Names = ()) -> Notifications:
        _lib.check_process()  # first, since a fork may have come while another thread held the lock
        with self._notifs_lock:
            for sender, messages in self.agent.getNotifs({}, self._handles(backends)).items():
                self.notifs.setdefault(sender, []).extend(messages)
        return self.notifs

    def check_remote_xfer_done(
        self, remote_agent_name: Text, lookup_tag: Text, backends: Names = (), tag_is_prefix: bool = True
    ) -> bool:
        """Take the first message from that agent which starts with the tag, or else contains it."""
        tag, messages = as_bytes(lookup_tag), self.update_notifs(backends).get(as_text(remote_agent_name), [])
        with self._notifs_lock:
            for index, message in enumerate(messages):
                if message.startswith(tag) if tag_is_prefix else tag in message:
                    del messages[index]
                    return True
        return False

    # Metadata

    def get_agent_metadata(self) -> bytes:
        """Return what lets its holder read and write all that is registered now. Treat it as a password."""
        return self.agent.getLocalMD()

    def get_partial_agent_metadata(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Names = ()
    ) -> bytes:
        return self.agent.getLocalPartialMD(descs, inc_conn_info, self._handles(backends))

    def add_remote_agent(self, metadata: bytes) -> bytes:
        """Return the agent's name. Connecting goes on in the background, and transfers queue up meanwhile."""
        return self.agent.loadRemoteMD(metadata)

    def remove_remote_agent(self, agent: Text) -> None:
        self.agent.invalidateRemoteMD(agent)

    def make_connection(self, remote_agent: Text, backends: Names = ()) -> None:
        """Check that the agent is known, and has not been lost. add_remote_agent has begun to connect."""
        self.agent.makeConnection(remote_agent, self._handles(backends))

    def check_remote_metadata(self, agent: Text, descs: nixlXferDList | None = None) -> bool:
        return self.agent.checkRemoteMD(agent, descs or nixlXferDList(nixlBind.DRAM_SEG)) == nixlBind.NIXL_SUCCESS

    def send_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self.agent.sendLocalMD(ip_addr, port)

    def send_partial_agent_metadata(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Names = (),
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        self.agent.sendLocalPartialMD(descs, inc_conn_info, self._handles(backends), ip_addr, port, label)

    def fetch_remote_metadata(
        self, remote_agent: Text, ip_addr: str = "", port: int = DEFAULT_COMM_PORT, label: str = ""
    ) -> None:
        """Ask for the metadata. check_remote_metadata tells when it has come."""
        self.agent.fetchRemoteMD(remote_agent, ip_addr, port, label)

    def invalidate_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self.agent.invalidateLocalMD(ip_addr, port)


def _usable_plugins() -> list[str]:
    """Return every plugin that needs no parameter. UCX is first, so that it chooses the transports."""
    stores = {"OBJ": "AWS_DEFAULT_BUCKET", "AZURE_BLOB": "AZURE_STORAGE_CONTAINER_NAME"}
    named = [name for name, variable in stores.items() if variable in os.environ]
    return [name for name in PLUGINS if name not in stores] + named[:1]  # an agent has one store of objects
