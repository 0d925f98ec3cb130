"""Has the transport of vLLM's P2P tier write to a peer, before and after the peer deregisters its memory.

The last line of output is JSON that says how each write ended.
"""

import json
import os
import sys
import time

import numpy as np
from vllm.v1.kv_offload.tiering.p2p.data.nixl import NixlTransport

source, target = np.full((2, 1 << 20), 7, np.uint8), np.zeros((2, 1 << 20), np.uint8)
sender, receiver = NixlTransport("sender", source.data), NixlTransport("receiver", target.data)
sender.add_remote_peer("receiver", receiver.get_agent_metadata(), target.ctypes.data, *target.shape)


def write(block):
    transfer = sender.write_blocks("receiver", [block], [block])
    assert transfer is not None
    state, deadline = "in flight", time.monotonic() + 30
    while state == "in flight" and time.monotonic() < deadline:
        time.sleep(0.01)
        result = sender.poll("receiver")
        if transfer in result.done:
            state = "done"
        elif transfer in result.failed:
            state = "failed"
    return {"state": state, "written": int(np.count_nonzero(target[block])) / target[block].size}


before = write(0)
# This is what close() does, but the agent stays, so the connection does too.
receiver._agent.deregister_memory(receiver._reg)
print(json.dumps({"before": before, "after": write(1)}))

# After such a write NVIDIA's NIXL crashes while it shuts down. Ferry gets an ordinary exit.
if "ferry_nixl" not in sys.modules:
    sys.stdout.flush()
    os._exit(0)
