"""Imports vLLM once, and forks programs from that: fork_server.py SOCKET

Most of a server's start is imports, which each of its processes repeats. harness/forks.py is the client.
Neither NIXL nor Ferry is imported here, since their threads would not survive a fork.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys

import vllm.envs

MODULES = (
    *("entrypoints.cli.benchmark.main", "entrypoints.cli.run_batch", "entrypoints.cli.serve"),
    *("v1.engine.core", "v1.executor.multiproc_executor", "v1.worker.cpu_worker", "v1.attention.backends.cpu_attn"),
    "model_executor.models.llama",
)


def become(request):
    """Makes this process what the request describes."""
    os.setsid()
    with open(request["namespace"]) as namespace:
        os.setns(namespace, os.CLONE_NEWNET)
    with open(request["log"], "a") as log:
        for stream in sys.stdout, sys.stderr:
            os.dup2(log.fileno(), stream.fileno())
    os.environ.update(request["variables"])
    sys.argv = request["command"]


def await_request(listener):
    """Returns only in a new child. A process between the two tells the client the child's ID, and later its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as connection:
            if os.fork():
                continue
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            with connection.makefile("rw", 1) as client:
                request = json.loads(client.readline())
                if not (pid := os.fork()):
                    become(request)
                    print(os.getpid(), file=client)
                    return
                print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=client)
            os._exit(0)


for module in MODULES:
    importlib.import_module(f"vllm.{module}")
# vLLM forks its engine and workers by default, but on a CPU it overwrites this variable with "spawn".
vllm.envs.environment_variables["VLLM_WORKER_MULTIPROC_METHOD"] = lambda: "fork"
gc.freeze()

server = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
print("ready to fork")
await_request(server)
runpy.run_path(sys.argv[0], run_name="__main__")
