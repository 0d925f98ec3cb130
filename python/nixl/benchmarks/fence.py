"""Measure what a share for each request costs: the agent of vLLM's FerryConnector beside the package nixl.

With ferry-nixl installed: python python/nixl/benchmarks/fence.py [TRANSPORT...]
Both get the calls that vLLM's workers make, in turns, on the same cold pools. It talks only to loopback.
"""

import multiprocessing
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

os.environ.update(NIXL_LOG_LEVEL="WARN", FERRY_LISTEN="127.0.0.1:0")

from ferry.vllm._kv.agent import Agent

import ferry
from nixl import nixl_agent

PAGE, LAYERS, POOL_BLOCKS, REQUEST_BLOCKS, TURNS = 4096, 160, 1600, 512, 31
POLL = 100e-6  # seconds between an engine's steps, which is far less than a real one's


class Worker:
    """A pool with both agents. It counts the seconds for which its thread is in their calls."""

    def __init__(self, name: str, first: int) -> None:
        words = LAYERS * POOL_BLOCKS * PAGE // 8
        self.pool = np.arange(first, first + words).reshape(LAYERS, POOL_BLOCKS, -1)
        self.agents: dict[bool, Any] = {False: nixl_agent(name), True: Agent(name, "UCX", is_source=True)}
        self.address, self.seconds = self.pool.ctypes.data, 0.0
        for agent in self.agents.values():
            agent.register_memory(agent.get_reg_descs([(self.address, self.pool.nbytes, 0, "")], "DRAM"))
        self.agents[True].lay_out(rows(self.address), POOL_BLOCKS)

    @contextmanager
    def timed(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - began

    def sums(self, blocks: Any) -> Any:
        """Reads all of the pool, which leaves the caches cold."""
        return self.pool.sum(axis=2)[:, blocks]


def rows(address: int) -> Any:
    return np.array([(address + n * POOL_BLOCKS * PAGE, PAGE, 0, PAGE, POOL_BLOCKS) for n in range(LAYERS)], np.uint64)


def indices(blocks: Any) -> Any:
    return (np.arange(LAYERS)[:, None] * POOL_BLOCKS + blocks).ravel()


def own(pipe: Connection) -> None:
    owner = Worker("owner", first=1 << 40)
    pipe.send(({fenced: agent.get_agent_metadata() for fenced, agent in owner.agents.items()}, owner.address))
    agent = owner.agents[True]
    while request := pipe.recv():
        fenced, name, access, blocks = request
        owner.seconds = 0
        if fenced:
            with owner.timed():
                agent.shares.announce(name)
        pipe.send(None)
        pipe.recv()
        if fenced:
            with owner.timed():
                agent.share(name, blocks, access)
        pipe.send(None)
        pipe.recv()
        with owner.timed():
            owner.agents[fenced].get_new_notifs()
            if fenced:
                agent.shares.close(name)
        pipe.send((owner.seconds, owner.sums(blocks)))


def measure(transport: str) -> None:
    os.environ["FERRY_TRANSPORT"] = transport
    pipe, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=own, args=(theirs,), daemon=True)
    process.start()
    peer, chance = Worker("peer", first=0), np.random.default_rng(1)
    metadata, address = pipe.recv()
    lists = {
        fenced: (
            agent.prep_xfer_dlist("NIXL_INIT_AGENT", rows(peer.address), "DRAM"),
            agent.prep_xfer_dlist(agent.add_remote_agent(metadata[fenced]), rows(address), "DRAM"),
        )
        for fenced, agent in peer.agents.items()
    }

    def request(fenced: bool, operation: str, name: str) -> tuple[float, float, float]:
        """Returns the seconds from the owner's hearing of the blocks until they have moved, and each thread's."""
        agent, (local, remote) = peer.agents[fenced], lists[fenced]
        ours, blocks = (chance.choice(POOL_BLOCKS, REQUEST_BLOCKS, replace=False) for _ in range(2))
        pairs = indices(ours), indices(np.arange(REQUEST_BLOCKS) if fenced else blocks)
        pipe.send((fenced, name, ferry.Access[operation], blocks.tolist()))
        pipe.recv()
        peer.seconds, began = 0, time.perf_counter()
        pipe.send(None)
        pipe.recv()
        with peer.timed(), agent.through(name) if fenced else nullcontext():
            transfer = agent.make_prepped_xfer(operation, local, pairs[0], remote, pairs[1], notif_msg=b"done")
            agent.transfer(transfer)
        while agent.check_xfer_state(transfer) == "PROC":
            time.sleep(POLL)
        with peer.timed():
            agent.release_xfer_handle(transfer)
            del transfer
        seconds = time.perf_counter() - began
        pipe.send(None)
        owner_seconds, sums = pipe.recv()
        if not np.array_equal(sums, peer.sums(ours)):
            raise SystemExit(f"{name} has moved wrong bytes")
        return seconds, owner_seconds, peer.seconds

    for operation in "READ", "WRITE":
        results = defaultdict(list)
        for turn in range(TURNS):
            for fenced in (turn % 2 == 0, turn % 2 == 1):
                results[fenced].append(request(fenced, operation, f"{operation}-{turn}"))
        ratio = statistics.median(nixl[0] / ours[0] for nixl, ours in zip(results[False], results[True], strict=True))
        for fenced, label in (False, "nixl"), (True, "FerryConnector"):
            seconds, owner_seconds, peer_seconds = np.median(results[fenced], axis=0)
            rate = LAYERS * REQUEST_BLOCKS * PAGE / seconds / 1e9
            print(
                f"{transport:6} {operation:5} {label:14} {rate:5.2f} GB/s {ratio if fenced else 1:5.2f}"
                f"   engine's thread: owner {owner_seconds * 1e3:.2f} ms, peer {peer_seconds * 1e3:.2f} ms"
            )
    pipe.send(None)
    process.join()
    peer.agents[True].close()


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("shm", "tcp"):
        measure(chosen)
