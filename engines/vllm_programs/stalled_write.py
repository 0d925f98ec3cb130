"""Has the transport of vLLM's P2P tier write to a peer that is stalled for the given number of seconds.

The last line of output is JSON that says how each write stood.
"""

import json
import mmap
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.connection import Connection

import numpy as np
from vllm.v1.kv_offload.tiering.p2p.data.nixl import NixlTransport

source = np.full((3, 2 << 20), 7, np.uint8)
target = np.frombuffer(mmap.mmap(-1, source.size), np.uint8).reshape(source.shape)  # which both processes see


def receive(pipe: Connection) -> None:
    transport = NixlTransport("receiver", target.data)
    pipe.send(transport.get_agent_metadata())
    pipe.recv()


def write(block: int) -> int:
    transfer = sender.write_blocks("receiver", [block], [block])
    assert transfer is not None
    return transfer


def follow(transfer: int, seconds: float = 30) -> str:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        result = sender.poll("receiver")
        if transfer in result.failed or result.peer_fault:
            return "failed"
        if transfer in result.done:
            return "done"
        time.sleep(0.01)
    return "in flight"


ours, theirs = multiprocessing.Pipe()
receiver = multiprocessing.get_context("fork").Process(target=receive, args=(theirs,))
receiver.start()
theirs.close()
sender = NixlTransport("sender", source.data)
sender.add_remote_peer("receiver", ours.recv(), target.ctypes.data, *target.shape)
states = {"before": follow(write(0))}

os.kill(receiver.pid, signal.SIGSTOP)
os.waitid(os.P_PID, receiver.pid, os.WSTOPPED)
stalled = write(1)
states["during"] = follow(stalled, float(sys.argv[1]))
os.kill(receiver.pid, signal.SIGCONT)
if states["during"] == "in flight":  # NVIDIA's NIXL may need no help from a receiver on its own host
    states["during"] = follow(stalled)

states["after"] = follow(write(2))
print(json.dumps(states | {"written": float(np.mean(target == source))}), flush=True)
receiver.kill()
os._exit(0)  # since NVIDIA's NIXL may crash while it shuts down
