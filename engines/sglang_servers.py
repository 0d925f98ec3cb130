"""SGLang's servers on a CPU."""

import contextlib
import itertools
import json
import os
import random
import re
from pathlib import Path

from harness import MODEL
from vllm_servers import question

PROGRAMS = Path(__file__).parent / "sglang_programs"
FLAGS = f"""
    --model-path {MODEL} --device cpu --dtype float32 --attention-backend torch_native --sampling-backend pytorch
    --grammar-backend none --max-total-tokens 4096 --context-length 1024 --mem-fraction-static 0.9
    --disable-overlap-schedule --disable-custom-all-reduce --skip-server-warmup --sleep-on-idle --enable-metrics
""".split()
DISAGGREGATION_FLAGS = [
    *("--disaggregation-decode-retraction-backup", "cpu_tensor"),
    *("--num-reserved-decode-tokens", "32", "--disable-radix-cache"),
]

_ports = itertools.count(8000, 10)

# A digit is a token, and a prefill server gives the decoder only the first. No two are alike, so old KV is wrong KV.
secrets = map(str, random.Random(0).sample(range(100_000, 1_000_000), 1000))


def generation(secret, tokens=8):
    """Returns a request for /generate."""
    return {"text": question(secret)["prompt"], "sampling_params": {"temperature": 0, "max_new_tokens": tokens}}


def reply(connection):
    """Waits for the reply from /generate. It is None if the request failed or was aborted."""
    with contextlib.closing(connection):
        response = connection.getresponse()
        body = json.loads(response.read())
    return body if response.status == 200 and body["meta_info"]["finish_reason"]["type"] != "abort" else None


def cpu_variables(host, tp=1):
    cores = itertools.cycle(os.sched_getaffinity(0))
    variables = {
        "SGLANG_HOST_IP": host.address,
        # Otherwise each rank wants a NUMA node of its own, and NCCL wants a GPU.
        "SGLANG_CPU_OMP_THREADS_BIND": "|".join(str(next(cores)) for _ in range(tp)),
        "SGLANG_NCCL_SO_PATH": "/nonexistent",
    }
    if host.address != "127.0.0.1":
        variables["UCX_TLS"] = "tcp,self"  # or NVIDIA's NIXL would see that the two hosts are one machine
    return variables


class Server:
    """Launches a server and does not wait for it. It keeps its ports when it is launched again."""

    def __init__(self, name, environment, host, flags, variables=(), tp=1):
        self.name, self.environment, self.host, self.tp = name, environment, host, tp
        self.port = next(_ports)
        self.bootstrap_port = self.port + 1
        self._command = [
            *(environment.python, PROGRAMS / "sglang_cpu.py", *FLAGS, *flags, "--tp-size", tp),
            *("--host", "0.0.0.0", "--port", self.port, "--disaggregation-bootstrap-port", self.bootstrap_port),
        ]
        self._variables = environment.variables | cpu_variables(host, tp) | dict(variables)
        self.launch()

    def launch(self):
        self.process = self.host.start(self.name, self._command, self._variables)

    def await_ready(self):
        self.host.await_http(self.process, self.port, "/ready")
        self.environment.check_library(self.process.log)

    def send(self, request):
        # Well under the 300 s after which SGLang gives up on a transfer, so that waiting for that is a failure.
        return self.host.send(self.port, "/generate", request, timeout=200)

    def metric(self, name):
        """Sums a metric over its labels."""
        _, text = self.host.request(self.port, "/metrics")
        return sum(map(float, re.findall(rf"^sglang:{name}{{.*}} (\S+)$", text, re.MULTILINE)))

    def load(self):
        """Returns the lengths of its queues, and how much of its KV cache is in use."""
        load = self.host.json(self.port, "/v1/loads")["loads"][0]
        return load | load["disaggregation"]
