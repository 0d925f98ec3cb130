"""The weight-transfer back end "ferry"."""

import functools
from dataclasses import dataclass
from typing import Any

from vllm.config import set_current_vllm_config
from vllm.distributed.weight_transfer.base import WeightTransferEngine
from vllm.v1.executor.multiproc_executor import WorkerProc

from .. import _errors
from .weights_replica import Options, Replica, attach, attached, detach, is_raised_by_an_earlier_rank, together

# isort: split
from .weights_model import check_updatable


@dataclass(frozen=True)
class Wanted:
    """What update_weights takes: the least step, or else the next."""

    step: int | None = None


@functools.cache
def _report_failures_once() -> None:
    """vLLM reads its workers' replies in order, and stops at a failure. It would take the rest for the next call's.

    So only the first rank replies. Its replies are always read, whatever other calls have left in the others' queues.
    """
    handle_output = WorkerProc.handle_output

    def handle_own_output(worker: Any, output: Any) -> None:
        if not is_raised_by_an_earlier_rank(output):
            handle_output(worker, output)

    WorkerProc.handle_output = handle_own_output


class FerryWeightTransferEngine(WeightTransferEngine):
    """Each call of update_weights is a whole update, so there is nothing to start or to finish.

    Every call succeeds or fails on all of the ranks, and after a failure vLLM wants start_weight_update again.
    """

    update_info_cls = Wanted
    supports_draft_weight_update = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if not self.parallel_config.enable_fault_tolerance:  # with which vLLM waits for every reply
            _report_failures_once()

    def parse_init_info(self, init_dict: dict[str, Any]) -> Options:
        replica = attached(self.model)
        return together(lambda: Options.parse(init_dict, replica.options if replica else Options()))[0]

    def init_transfer_engine(self, init_info: Options) -> None:
        together(lambda: check_updatable(self.model, self.vllm_config))
        detach(self.model)
        with set_current_vllm_config(self.vllm_config):
            replica = Replica(self.model, self.vllm_config, init_info)
            with replica.closed_on_failure():
                replica.check_reloadable()
        attach(self.model, replica)

    def start_weight_update(self) -> None:
        pass

    def parse_update_info(self, update_dict: dict[str, Any]) -> Wanted:
        return together(lambda: Wanted(**update_dict))[0]

    def receive_weights(self, update_info: Wanted) -> None:
        together(lambda: check_updatable(self.model, self.vllm_config))
        together(lambda: self._replica().update(update_info.step))

    def _replica(self) -> Replica:
        if (replica := attached(self.model)) is None:
            raise _errors.InvalidError("ferry: init_weight_transfer_engine must come before update_weights")
        return replica

    def finish_weight_update(self) -> None:
        pass

    def shutdown(self) -> None:
        detach(self.model)
