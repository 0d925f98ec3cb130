"""FerryConnector. The prefill server shares a request's blocks for as long as their lease, and the decoder reads them.

The prefill server gives the share's name as remote_request_id. Routers pass that on, and the decoder names it in
its heartbeats and when it is done. So a late message never touches a later request that has the same ID.
"""

from dataclasses import dataclass, field
from typing import Any

import ferry

from . import base, parameters
from .shares import new_name

# isort: split
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import connector, pull_scheduler, pull_worker
from vllm.v1.request import RequestStatus


@dataclass
class Step:
    """What the scheduler adds to a step's metadata, by the name of the share."""

    announced: dict[str, str] = field(default_factory=dict)  # the request's ID
    finished: dict[str, base.Groups] = field(default_factory=dict)  # its blocks


def _share_of(request: Any) -> str:
    """Returns the name of the peer's share that a request names, which is empty if it names none."""
    return str((request.kv_transfer_params or {}).get("remote_request_id", ""))


class Scheduler(base.Scheduler, pull_scheduler.NixlPullConnectorScheduler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._names: dict[str, str] = {}  # of the shares of unfinished requests, by ID
        self._readers: dict[str, Any] = {}  # the unfinished request that reads each of the peers' shares, by its name
        self._step = Step()

    def on_new_request(self, request: Any) -> None:
        # A share is closed once it has been read, but each of a request's n samples names it. Only the first reads it.
        if _share_of(request) in self._readers:
            self._load_nothing(request)
        super().on_new_request(request)
        if (request.kv_transfer_params or {}).get("remote_block_ids"):
            self._readers[_share_of(request)] = request

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> Any:
        reader = self._readers.get(_share_of(request))
        if reader and reader is not request and reader.status == RequestStatus.WAITING_FOR_REMOTE_KVS:
            return None, False  # it waits, to find the blocks in the prefix cache
        # vLLM loads a request only once, but would wait for a second load of a decoder's blocks after the first failed.
        if (request.kv_transfer_params or {}).get("_remote_blocks_processed"):
            return 0, False
        return super().get_num_new_matched_tokens(request, num_computed_tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        super().update_state_after_alloc(request, blocks, num_external_tokens)
        request_id = request.request_id
        if request_id in self._reqs_in_batch:
            self._reqs_in_batch.remove(request_id)
            if request_id not in self._names:  # or else it was preempted
                name = self._names[request_id] = new_name(request_id)
                self._step.announced[name] = request_id
                self._reqs_in_batch.add(name)

    def request_finished(self, request: Any, block_ids: base.Groups) -> tuple[bool, dict[str, Any] | None]:
        held, params = super().request_finished(request, block_ids)
        if self._readers.get(_share_of(request)) is request:
            del self._readers[_share_of(request)]
        self._reqs_not_processed.discard(request.request_id)
        expiry = self._reqs_need_send.pop(request.request_id, None)
        if (name := self._names.pop(request.request_id, None)) is None:
            return False, None
        if not held:
            self._reqs_not_processed.add(name)
            return False, params
        self._reqs_need_send[name] = expiry
        groups = self._step.finished[name] = params["remote_block_ids"]
        return True, params | {
            "remote_request_id": name,
            "remote_block_ids": base.renumbered(groups),
            "remote_prompt_digest": parameters.digest(request.prompt_token_ids or ()),
        }

    def build_connector_meta(self, scheduler_output: Any) -> Any:
        metadata = super().build_connector_meta(scheduler_output)
        metadata.ferry, self._step = self._step, Step()
        return metadata

    def _fault_of(self, request: Any) -> str | None:
        params = request.kv_transfer_params
        if fault := super()._fault_of(request):
            return fault
        if not params.get("remote_block_ids"):
            return "its kv_transfer_params have no remote_block_ids"
        if not params.get("do_remote_prefill"):
            if params.get("do_remote_decode") and self.is_bidirectional_kv_xfer_enabled:
                return None
            return "it names a decoder's blocks, which needs do_remote_decode and bidirectional_kv_xfer"
        if request.abort_immediately or request.skip_reading_prefix_cache:  # it only tells the peer to free its blocks
            return None
        # vLLM gives the parameters of a request's first prompt to all of its prompts.
        if (digest := params.get("remote_prompt_digest")) and digest != self._digest_to_load(request):
            return "its kv_transfer_params are those of another prompt"
        return None


class Worker(base.Worker, pull_worker.NixlPullConnectorWorker):
    def update_shares(self, metadata: Any) -> None:
        for name, request_id in metadata.ferry.announced.items():
            self._announce(name, request_id)
        for name in metadata.reqs_not_processed:
            self._fence(name)
        for name, blocks in metadata.ferry.finished.items():
            if name in self._request_ids:  # or else a decoder that needs no blocks has already said so
                self._save_to_host_buffer(blocks)
                self.nixl_wrapper.share(name, base.flattened(blocks), ferry.READ)

    def get_transfer_results(self) -> Any:
        results = super().get_transfer_results()
        results.finished_sending = {self._fence(name) for name in results.finished_sending}
        return results

    def _read_blocks_for_req(self, req_id: str, meta: Any) -> None:
        try:
            with self.nixl_wrapper.through(meta.remote.request_id):
                super()._read_blocks_for_req(req_id, meta)
        except Exception:  # vLLM asserts that the two lists of blocks fit, and one of them has come from a client
            base.logger.exception("The blocks that request %s names do not fit this server's", req_id)
            self._handle_failed_transfer(req_id, None, self._recv_failures)


class FerryConnector(base.Connector, connector.NixlPullConnector):
    scheduler_class, worker_class = Scheduler, Worker

    def bind_connector_metadata(self, connector_metadata: Any) -> None:
        """Comes before the step's forward pass, during which the decoder may be waiting for its share."""
        super().bind_connector_metadata(connector_metadata)
        self.connector_worker.update_shares(connector_metadata)
