"""Has the connector take the CPU for a GPU, and so keep a host buffer: vllm serve --worker-cls host_buffer.Worker"""

from vllm.distributed.kv_transfer.kv_connector.v1.nixl import base_scheduler, base_worker
from vllm.platforms import current_platform
from vllm.v1.worker.cpu_worker import CPUWorker as Worker

__all__ = ["Worker"]


class Platform:
    device_type = "cuda"

    def __getattr__(self, name):
        return getattr(current_platform, name)


def copy_blocks(source, destination, source_blocks, destination_blocks):
    destination[destination_blocks] = source[source_blocks]


base_scheduler.current_platform = base_worker.current_platform = Platform()
current_platform.insert_blocks_to_device = current_platform.swap_out_blocks_to_host = copy_blocks
