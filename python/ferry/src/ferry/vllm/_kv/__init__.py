"""vLLM's KV connectors, with a share for each request.

They are vLLM's NIXL connectors, which keep their geometry, side channel, leases and metrics, on another agent. That
agent never shares a pool. It shares one request's blocks, and closes the share before vLLM may reuse them.

A peer sees a share as a small pool of its own, whose blocks are numbered from 0. Those numbers are what the servers
tell each other, so vLLM's arithmetic works unchanged and cannot name another request's block.

    pull, push  each connector, with its scheduler and worker (push_worker)
    base        what the two have in common
    parameters  checks a request's kv_transfer_params
    agent       what vLLM's workers call in place of NIXL's agent
    shares      the owner's side: a request's share
    transfer    the other side: waits for a share, and copies
    layout      where a block lies in a share

The last five do not import vLLM.
"""
