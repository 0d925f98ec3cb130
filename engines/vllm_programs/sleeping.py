"""A worker that loses its KV cache in sleep, as a GPU's does: vllm serve --worker-cls sleeping.Worker"""

from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    def sleep(self, level=1):
        connector = get_kv_transfer_group()
        connector.unregister_kv_caches()
        for cache in connector.connector_worker.device_kv_caches.values():
            cache.zero_()

    def wake_up(self, tags=None):
        get_kv_transfer_group().restore_kv_caches()
