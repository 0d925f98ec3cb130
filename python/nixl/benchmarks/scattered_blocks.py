"""Measure the package nixl on scattered blocks of a KV cache, beside the Go API on the same shape.

With ferry-nixl installed: python python/nixl/benchmarks/scattered_blocks.py
It builds the ferry command, and talks only to loopback.
"""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[3]

os.environ["NIXL_LOG_LEVEL"] = "WARN"

from nixl import nixl_agent  # noqa: E402

BLOCK, POOL_BLOCKS, PICKED, RUNS = 4096, 1 << 18, 81920, 9
LAYERS = 160  # of PICKED blocks each, for the long list


def rows_at(address: int, count: int) -> Any:
    rows = np.zeros((count, 3), np.int64)
    rows[:, 0], rows[:, 1] = np.arange(address, address + count * BLOCK, BLOCK), BLOCK
    return rows


def start(name: str, first: int) -> tuple[nixl_agent, Any]:
    """Return an agent and its pool, in which no two words are the same."""
    agent, pool = nixl_agent(name), np.arange(first, first + POOL_BLOCKS * BLOCK // 8).reshape(POOL_BLOCKS, -1)
    agent.register_memory([(pool.ctypes.data, pool.nbytes, 0, "")], "DRAM")
    return agent, pool


def serve(pipe: Connection) -> None:
    agent, pool = start("target", first=1 << 40)
    pipe.send((agent.get_agent_metadata(), pool.ctypes.data))
    while (blocks := pipe.recv()) is not None:
        pipe.send(pool.sum(axis=1)[blocks])  # all of it, which leaves the caches cold


def through_python() -> dict[str, tuple[float, float]]:
    """Return, for each operation, the median GB/s from picking to done, and the median seconds that posting took."""
    pipe, theirs = multiprocessing.Pipe()
    target = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,), daemon=True)
    target.start()
    theirs.close()
    agent, pool = start("initiator", first=0)
    metadata, address = pipe.recv()
    local = agent.prep_xfer_dlist("", rows_at(pool.ctypes.data, POOL_BLOCKS), "DRAM")
    remote = agent.prep_xfer_dlist(agent.add_remote_agent(metadata), rows_at(address, POOL_BLOCKS), "DRAM")
    random, results = np.random.default_rng(0), {}
    for operation in ("READ", "WRITE"):
        posting, whole = [], []
        for _ in range(RUNS):
            here, there = (random.choice(POOL_BLOCKS, PICKED, replace=False) for _ in range(2))
            began = time.perf_counter()
            handle = agent.make_prepped_xfer(operation, local, here, remote, there, b"done")
            agent.transfer(handle)
            posting.append(time.perf_counter() - began)
            while agent.check_xfer_state(handle) == "PROC":
                time.sleep(0)
            whole.append(time.perf_counter() - began)
            pipe.send(there)
            if not np.array_equal(pool.sum(axis=1)[here], pipe.recv()):
                sys.exit("the blocks differ")
        results[operation] = PICKED * BLOCK / statistics.median(whole) / 1e9, statistics.median(posting)
    pipe.send(None)
    target.join()
    return results


def through_go(command: str, operation: str, transport: str) -> float:
    flags = {"op_type": operation, "transport": transport, "layout": "scatter", "memory": "alloc", "format": "json"}
    numbers = {"start_block_size": BLOCK, "max_block_size": BLOCK, "start_batch_size": PICKED, "max_batch_size": PICKED}
    numbers |= {"total_buffer_size": POOL_BLOCKS * BLOCK, "num_iter": RUNS, "warmup_iter": 1}
    output = subprocess.check_output([command, "bench", *(f"--{k}={v}" for k, v in {**flags, **numbers}.items())])
    return float(json.loads(output)["gbps"])


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def prepare_long_lists() -> None:
    """Prepare the same descriptors in both forms. They are short, so that they need little memory."""
    agent, memory = nixl_agent("lists"), np.empty((LAYERS, PICKED, 16), np.uint8)
    agent.register_memory([(layer.ctypes.data, layer.nbytes, 0, "") for layer in memory], "DRAM")
    strided = np.array([(layer.ctypes.data, 8, 0, 16, PICKED) for layer in memory])
    plain = np.zeros((LAYERS, PICKED, 3), np.int64)
    plain[:, :, 0], plain[:, :, 1] = np.add.outer(strided[:, 0], np.arange(PICKED) * 16), 8

    for rows in (strided, plain.reshape(-1, 3)):
        before, times, held = resident(), [], []
        for _ in range(RUNS):
            began = time.perf_counter()
            held.append(agent.prep_xfer_dlist("", rows, "DRAM"))
            times.append((time.perf_counter() - began) * 1e3)
        print(
            f"{LAYERS * PICKED:,} descriptors in {len(rows):,} rows: {times[0]:.2f} ms at first,",
            f"a median of {statistics.median(times):.2f} ms, and {(resident() - before) // RUNS >> 10:,} KiB a list",
        )


def main(built: str) -> None:
    for name in [name for name in os.environ if name.startswith(("FERRY_", "NIXL_ETCD"))]:
        del os.environ[name]
    os.environ.update(FERRY_LISTEN="127.0.0.1:0", FERRY_TRANSPORT="shm")
    subprocess.run(["go", "build", "-ldflags=-w", "-o", f"{built}/ferry", "./cmd/ferry"], cwd=ROOT, check=True)

    prepare_long_lists()
    print("path  op     Python GB/s  Go GB/s  ratio  caller blocked, ms")
    for transport in ("shm", "tcp"):
        os.environ["FERRY_TRANSPORT"] = transport
        for operation, (speed, blocked) in through_python().items():
            go = through_go(f"{built}/ferry", operation, transport)
            print(f"{transport:6}{operation:7}{speed:11.2f}{go:9.2f}{speed / go:7.2f}{blocked * 1e3:20.1f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory)
