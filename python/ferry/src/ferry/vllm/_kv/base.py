"""What the connectors that pull and push have in common."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any
from unittest import mock

import ferry

from .. import check_version
from . import parameters
from .agent import Agent

check_version("FerryConnector", "use NixlConnector with the package ferry-nixl, which fences only whole pools")

from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole  # noqa: E402
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_scheduler, base_worker, connector  # noqa: E402
from vllm.logger import init_logger  # noqa: E402

logger = init_logger("vllm.ferry")  # under vLLM's logger, which has the handlers

Groups = Sequence[Sequence[int]]  # a request's blocks in each group of layers


def flattened(groups: Groups) -> list[int]:
    """Returns the blocks of a request's share, in order."""
    return list(chain.from_iterable(groups))


def renumbered(groups: Groups) -> tuple[list[int], ...]:
    """Returns the numbers that a request's blocks have in its share."""
    ends = accumulate(map(len, groups))
    return tuple(list(range(end - len(group), end)) for group, end in zip(groups, ends, strict=True))


class Scheduler(base_scheduler.NixlBaseConnectorScheduler):
    """Comes before one of vLLM's two schedulers in a list of bases."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # vLLM copies a block to the host buffer only in the step that allocates it, which may fill only a part of it.
        # So the worker copies a request's blocks once it has finished.
        self.use_host_buffer = False
        # A request for an unknown rank would end the thread that serves every handshake.
        self._handshake_data: dict[tuple[int, int], bytes] = defaultdict(bytes)

    def on_new_request(self, request: Any) -> None:
        params = request.kv_transfer_params or {}
        if (params.get("do_remote_prefill") or params.get("remote_block_ids")) and (fault := self._fault_of(request)):
            logger.warning("This server computes the prompt of request %s itself, since %s", request.request_id, fault)
            self._load_nothing(request)
        super().on_new_request(request)

    def _fault_of(self, request: Any) -> str | None:
        """Says why the blocks that a request names cannot be loaded, if they cannot."""
        return parameters.fault_of(request.kv_transfer_params)

    def _load_nothing(self, request: Any) -> None:
        request.kv_transfer_params.update(do_remote_prefill=False, remote_block_ids=None)

    def _digest_to_load(self, request: Any) -> str:
        """Returns that of the part of a decoder's prompt that the prefill server computes."""
        prompt = request.prompt_token_ids or ()
        return parameters.digest(prompt[: self._get_remote_prefill_token_count(len(prompt))])


class Worker(base_worker.NixlBaseConnectorWorker):
    """vLLM's worker on Ferry's agent. It comes before one of vLLM's two workers in a list of bases."""

    nixl_wrapper: Agent

    def __init__(self, vllm_config: Any, engine_id: str, kv_cache_config: Any) -> None:
        config = vllm_config.kv_transfer_config
        backends = config.get_from_extra_config("backends", None) or ["UCX"]
        is_source = config.is_kv_producer or config.get_from_extra_config("bidirectional_kv_xfer", False)
        _check_device(config.kv_buffer_device)

        # HiSparse has a second pool, in host memory, so a block's number does not say which memory it is.
        self._has_one_pool = not any(group.host_resident for group in kv_cache_config.transfer_groups)
        if not self._has_one_pool and (is_source or self._TRANSFER_MODE == "push"):
            raise ferry.InvalidError(
                "ferry: a KV cache that is partly in host memory cannot be shared one request at a time; "
                "such a server can only be a kv_consumer with FerryConnector, without bidirectional_kv_xfer"
            )

        # vLLM's constructor takes the agent's class from these globals, and has no other hook.
        with mock.patch.multiple(
            base_worker,
            NixlWrapper=lambda name, _: Agent(name, backends[0], is_source=is_source),
            nixl_agent_config=None,
            check_nixl_version=lambda _: None,
        ):
            super().__init__(vllm_config, engine_id, kv_cache_config)
        self.nixl_wrapper.on_failed_notification = self.xfer_stats.record_failed_notification
        self._request_ids: dict[str, str] = {}  # by the name of the share, which vLLM's worker takes for the ID
        logger.info("Ferry %s shares the KV blocks of each request on their own", ferry.__version__)

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        if self.use_host_buffer and self._has_mamba:  # vLLM's buffer lacks the padding that its descriptors count on
            raise ferry.InvalidError('ferry: a model with Mamba layers cannot have "kv_buffer_device": "cpu" on a GPU')
        self.nixl_wrapper.tensors += kv_caches.values()
        super().register_kv_caches(kv_caches)
        self.nixl_wrapper.tensors += self.host_xfer_buffers.values()

    def register_local_xfer_handler(self, block_size: int) -> tuple[Any, Any]:
        handle, rows = super().register_local_xfer_handler(block_size)
        if block_size == self.block_size and self._has_one_pool:
            self.nixl_wrapper.lay_out(rows, self._logical_num_blocks)
        return handle, rows

    def _validate_remote_parallel_config(self, remote: Any) -> None:
        if remote.block_size != self.block_size:
            # vLLM's decoder would crash in the first case, and answer wrongly in the second.
            sizes_differ = f"ferry: the two servers have blocks of {self.block_size} and {remote.block_size} tokens"
            if self._TRANSFER_MODE == "push":
                raise ferry.InvalidError(f"{sizes_differ}, which must be equal with FerryPushConnector")
            if "CPU_ATTN" in (self.backend_name, remote.attn_backend_name):
                raise ferry.InvalidError(f"{sizes_differ}, and vLLM cannot join blocks that are packed for a CPU")
        super()._validate_remote_parallel_config(remote)

    def sync_recved_kv_to_device(self, req_id: str, meta: Any) -> None:
        """vLLM's copies every group's blocks in every layer, and so overwrites a hybrid model's with stale bytes."""
        self._copy_pages(self.host_xfer_buffers, self.device_kv_caches, meta.local_physical_block_ids, "h2d")

    def get_block_ids_with_load_errors(self) -> set[int]:
        """Failures are reported by request too, which vLLM can act on however many groups of layers a model has."""
        super().get_block_ids_with_load_errors()
        return set()

    def shutdown(self) -> None:
        try:
            super().shutdown()
        finally:
            if hasattr(self, "nixl_wrapper"):
                self.nixl_wrapper.close()

    def _save_to_host_buffer(self, blocks: Groups) -> None:
        if self.use_host_buffer:
            pages = self._logical_to_kernel_block_ids(blocks, self._physical_blocks_per_logical_kv_block)
            self._copy_pages(self.device_kv_caches, self.host_xfer_buffers, pages, "d2h")

    def _copy_pages(self, source: dict[str, Any], destination: dict[str, Any], pages: Groups, direction: str) -> None:
        """Copies each group's pages in its own layers. Groups share the device's memory, but not the host buffer's."""
        with base_worker.gpu_sync_allowed():
            for group, numbers in zip(self.kv_cache_config.transfer_groups, pages, strict=False):
                self.copy_blocks(
                    {name: source[name] for name in group.layer_names}, destination, numbers, numbers, direction
                )

    def _announce(self, name: str, request_id: str) -> None:
        self._request_ids[name] = request_id
        self.nixl_wrapper.shares.announce(name)

    def _fence(self, name: str) -> str:
        """Closes a request's share, and returns its ID. Only then may the scheduler hear that its blocks are free."""
        self.nixl_wrapper.shares.close(name)
        return self._request_ids.pop(name)


class Connector(connector.NixlBaseConnector):
    """Comes before one of vLLM's two connectors in a list of bases."""

    scheduler_class: type[Scheduler]
    worker_class: type[Worker]

    def __init__(self, vllm_config: Any, role: KVConnectorRole, kv_cache_config: Any) -> None:
        # The constructor of vLLM's connector would make NIXL's scheduler or worker.
        connector.NixlBaseConnector.__init__(self, vllm_config, role, kv_cache_config)
        if role == KVConnectorRole.SCHEDULER:
            self.connector_scheduler = self.scheduler_class(vllm_config, self.engine_id, kv_cache_config)
        else:
            self.connector_worker = self.worker_class(vllm_config, self.engine_id, kv_cache_config)


def _check_device(buffer_device: str) -> None:
    platform = base_worker.current_platform
    if buffer_device != "cpu" and not (platform.is_cuda() or platform.is_cpu()):
        raise ferry.InvalidError(
            f'ferry: the memory of {platform.device_name} devices cannot be registered; set "kv_buffer_device": "cpu"'
        )
