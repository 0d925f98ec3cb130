"""A worker that always warms up: vllm serve --worker-cls warmed_up.Worker

On a CPU an eager vLLM skips that, and a pipeline's later stages then lack the buffers for their input.
"""

from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    def determine_available_memory(self):
        self.model_runner.profile_run()
        return super().determine_available_memory()
