"""FerryPushConnector. The decoder shares the blocks that it has allocated, and the prefill server writes to them.

The decoder's workers register the share with the prefill server's, before or after those have the request. The decoder
closes it once the writes have come, or its request is aborted, or they will not come. The prefill server cancels its
writes before it frees their source.
"""

from dataclasses import dataclass, field
from typing import Any

import ferry

from . import base, parameters
from .push_worker import Registration, Worker
from .shares import new_name

# isort: split
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import connector, push_scheduler, utils


def _key(request_id: str, digest: str) -> str:
    """Returns what matches a request on the two servers. An ID alone is not enough, since clients choose theirs."""
    return f"{utils.get_base_request_id(request_id)}/{digest}"


@dataclass
class Step:
    """What the scheduler adds to a step's metadata."""

    # The prefill server's, by ID.
    arrived: dict[str, str] = field(default_factory=dict)  # the key
    finished: dict[str, base.Groups] = field(default_factory=dict)
    # The decoder's, by the name of the share.
    allocated: dict[str, tuple[str, list[int], Registration]] = field(default_factory=dict)  # with the ID and blocks
    aborted: set[str] = field(default_factory=set)


class Scheduler(base.Scheduler, push_scheduler.NixlPushConnectorScheduler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._names: dict[str, str] = {}  # of the shares that are waiting for writes, by ID
        self._step = Step()

    def on_new_request(self, request: Any) -> None:
        super().on_new_request(request)  # which drops the tokens that the decoder does not load
        if (request.kv_transfer_params or {}).get("do_remote_decode"):
            # Without vLLM's random suffixes, a retry may come in the step that would report its ID as aborted.
            self._reqs_not_processed.discard(request.request_id)
            digest = parameters.digest(request.prompt_token_ids or ())
            self._step.arrived[request.request_id] = _key(request.request_id, digest)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        # Only a reply of the prefill server's has its blocks.
        prefilled = bool((request.kv_transfer_params or {}).get("remote_block_ids"))
        super().update_state_after_alloc(request, blocks, num_external_tokens)
        request_id = request.request_id
        if (pending := self._push_pending_registrations.pop(request_id, None)) is None:
            return
        del self._push_registration_deadlines[request_id]  # the worker keeps the time, since it can end the load
        name = self._names[request_id] = new_name(request_id)
        self._reqs_need_recv[name] = self._reqs_need_recv.pop(request_id)
        groups = pending["local_block_ids"]
        registration = Registration(
            share=name,
            blocks=base.renumbered(groups),
            key=_key(request_id, self._digest_to_load(request)),
            prefilled=prefilled,
            decoder=(self.engine_id, self.side_channel_host, self.side_channel_port, pending["decode_tp_size"]),
        )
        self._step.allocated[name] = request_id, base.flattened(groups), registration

    def request_finished(self, request: Any, block_ids: base.Groups) -> tuple[bool, dict[str, Any] | None]:
        held, params = super().request_finished(request, block_ids)
        request_id = request.request_id
        self._reqs_need_recv.pop(request_id, None)  # of one that was never scheduled, for which nothing would come
        if name := self._names.pop(request_id, None):
            self._step.aborted.add(name)
        if held:
            self._step.finished[request_id] = self._newly_finished_push_blocks.pop(request_id)
        elif (request.kv_transfer_params or {}).get("do_remote_decode"):
            self._reqs_not_processed.add(request_id)
        return held, params

    def build_connector_meta(self, scheduler_output: Any) -> Any:
        built = super().build_connector_meta(scheduler_output)
        built.ferry, self._step = self._step, Step()
        return built

    def update_connector_output(self, connector_output: Any) -> None:
        super().update_connector_output(connector_output)
        for request_id in connector_output.finished_recving or ():
            self._names.pop(request_id, None)

    def _fault_of(self, request: Any) -> str | None:
        if "tp_size" not in request.kv_transfer_params:
            return "its kv_transfer_params have no tp_size"
        return super()._fault_of(request)


class FerryPushConnector(base.Connector, connector.NixlPushConnector):
    scheduler_class, worker_class = Scheduler, Worker

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        if vllm_config.parallel_config.decode_context_parallel_size > 1:
            raise ferry.InvalidError("ferry: decode context parallelism needs FerryConnector, not FerryPushConnector")
        super().__init__(vllm_config, role, kv_cache_config)
