"""One library's two processes, for compare.py: worker.py nixl|mooncake POOL_BYTES BLOCK_BYTES.

Each line of standard input names a method of Initiator and its arguments, and gets a line in answer. Both are JSON.
"""

import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cached_property, partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

Calls = dict[str, Callable[[], object]]
OPERATIONS = "READ", "WRITE"
now = time.perf_counter


class Nixl:
    """NIXL's API, whoever provides it."""

    def __init__(self, name: str, pool: Any) -> None:
        import nixl._api as api

        self.api, self.pool, self.address = api, pool, pool.ctypes.data
        self.agent: Any = api.nixl_agent(name, api.nixl_agent_config(capture_telemetry=True))
        self.agent.register_memory([(self.address, pool.nbytes, 0, "")], "DRAM")

    def describe(self) -> Any:
        return self.agent.get_agent_metadata()

    def connect(self, description: Any, address: int) -> None:
        self.agent.add_remote_agent(description)
        self.remote_address = address
        self.lists = self.prepare_lists(self.pool[0].nbytes, len(self.pool))

    def prepare_lists(self, size: int, count: int) -> list[Any]:
        rows = np.zeros((count, 3), np.int64)
        rows[:, 0], rows[:, 1] = np.arange(count) * size, size
        sides = ("", self.address), ("owner", self.remote_address)
        return [self.agent.prep_xfer_dlist(name, rows + np.array([at, 0, 0]), "DRAM") for name, at in sides]

    def drain(self) -> None:
        self.agent.get_new_notifs()

    def move(self, operation: str, here: Any, there: Any) -> tuple[float, float]:
        """Return the seconds until the caller was free, and until the end. It polls as SGLang does."""
        began = now()
        handle = self.agent.make_prepped_xfer(operation, self.lists[0], here, self.lists[1], there, b"done")
        state, posted = self.agent.transfer(handle), now()
        while state != "DONE":
            time.sleep(0)
            state = self.agent.check_xfer_state(handle)
        return posted - began, now() - began

    def calls(self) -> Calls:
        agent, first = self.agent, np.zeros(1, np.int32)
        disk: Any = self.api.nixl_agent("disk", self.api.nixl_agent_config(backends=["POSIX"]))
        disk.register_memory([(self.address, self.pool.nbytes, 0, "")], "DRAM")
        self.kept = page, file, other = np.ones(4096, np.uint8), tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        page_rows, file_rows = [(page.ctypes.data, 4096, 0, "")], [(0, 4096, other.fileno(), "")]
        os.write(file.fileno(), bytes(4096))
        span = disk.register_memory([(0, 4096, file.fileno(), "")], "FILE").trim()
        here, there = (agent.get_xfer_descs([(at, 4096, 0)], "DRAM") for at in (self.address, self.remote_address))
        tuples = [(self.address + 4096 * i, 4096, 0) for i in range(4096)]
        local, remote = self.lists

        def finish(agent: Any, handle: Any) -> Any:
            state = agent.transfer(handle)
            while state != "DONE":
                state = agent.check_xfer_state(handle)
            return handle

        def whole(operation: str, local: Any, remote: Any) -> None:
            finish(agent, agent.make_prepped_xfer(operation, local, first, remote, first)).release()

        done = finish(agent, agent.initialize_xfer("READ", here, there, "owner"))
        return {
            "get_new_notifs, none": agent.get_new_notifs,
            "check_xfer_state, done": lambda: agent.check_xfer_state(done),
            "get_xfer_telemetry": lambda: agent.get_xfer_telemetry(done),
            **{
                f"{operation} of {kib} KiB": partial(whole, operation, *self.prepare_lists(kib << 10, 1))
                for kib in (4, 64, 1024)
                for operation in OPERATIONS
            },
            "make_prepped_xfer, release": lambda: agent.make_prepped_xfer(
                "READ", local, first, remote, first
            ).release(),
            "initialize_xfer, release": lambda: agent.initialize_xfer("READ", here, there, "owner").release(),
            "send_notif": lambda: agent.send_notif("owner", b"note"),
            "get_xfer_descs of 4,096 tuples": lambda: agent.get_xfer_descs(tuples, "DRAM"),
            "register, deregister a page": lambda: agent.deregister_memory(agent.register_memory(page_rows, "DRAM")),
            "register, deregister a file": lambda: disk.deregister_memory(disk.register_memory(file_rows, "FILE")),
            "file WRITE of 4 KiB": lambda: finish(disk, disk.initialize_xfer("WRITE", here, span, "disk")).release(),
            "file READ of 4 KiB": lambda: finish(disk, disk.initialize_xfer("READ", here, span, "disk")).release(),
        }


class Mooncake:
    """Mooncake's TransferEngine, by the calls that SGLang makes. They all block."""

    def __init__(self, name: str, pool: Any) -> None:
        from mooncake.engine import TransferEngine

        self.engine, self.address, self.block = TransferEngine(), pool.ctypes.data, pool[0].nbytes
        succeed(self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""))
        succeed(self.engine.register_memory(self.address, pool.nbytes))

    def describe(self) -> Any:
        return f"127.0.0.1:{self.engine.get_rpc_port()}"

    def connect(self, description: Any, address: int) -> None:
        self.session, self.remote_address = description, address

    def drain(self) -> None:
        """Do nothing, as no notifications are sent."""

    def move(self, operation: str, here: Any, there: Any) -> tuple[float, float]:
        """Making the lists that it takes is not timed."""
        sides = (self.address, here), (self.remote_address, there)
        lists = [(address + blocks.astype(np.int64) * self.block).tolist() for address, blocks in sides]
        transfer, sizes = getattr(self.engine, f"batch_transfer_sync_{operation.lower()}"), [self.block] * len(here)
        began = now()
        succeed(transfer(self.session, *lists, sizes))
        return now() - began, now() - began

    def calls(self) -> Calls:
        self.page = np.ones(4096, np.uint8)
        engine, page = self.engine, self.page.ctypes.data

        def whole(transfer: Callable[..., int], size: int) -> None:
            succeed(transfer(self.session, self.address, self.remote_address, size))

        return {
            **{
                f"{operation} of {kib} KiB": partial(
                    whole, getattr(engine, f"transfer_sync_{operation.lower()}"), kib << 10
                )
                for kib in (4, 64, 1024)
                for operation in OPERATIONS
            },
            "register, deregister a page": lambda: succeed(
                engine.register_memory(page, 4096) or engine.unregister_memory(page)
            ),
        }


def succeed(status: int) -> None:
    if status != 0:
        sys.exit(f"Mooncake has returned {status}")


def start(api: str, name: str, size: int, block: int) -> tuple[Nixl | Mooncake, Any]:
    """Return a library and its pool. No two words of the two pools are the same."""
    first = 1 << 40 if name == "owner" else 0
    pool = np.arange(first, first + size // 8).reshape(-1, block // 8)
    return (Mooncake if api == "mooncake" else Nixl)(name, pool), pool


def checksums(pool: Any, blocks: Any) -> Any:
    parts = np.array_split(blocks, min(len(blocks), 1024))  # so that each copy fits in the cache
    return np.concatenate([pool[part].sum(axis=1) for part in parts])


def own(pipe: Connection, api: str, size: int, block: int) -> None:
    library, pool = start(api, "owner", size, block)
    pipe.send((library.describe(), pool.ctypes.data))
    while True:
        blocks = pipe.recv()
        library.drain()
        pipe.send(checksums(pool, blocks))


class Initiator:
    def __init__(self, api: str, size: int, block: int) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=own, args=(theirs, api, size, block), daemon=True).start()
        theirs.close()
        self.library, self.pool = start(api, "initiator", size, block)
        self.library.connect(*self.pipe.recv())
        self.random = np.random.default_rng(0)

    def move_blocks(self, operation: str, count: int) -> tuple[float, float]:
        here, there = (self.random.choice(len(self.pool), count, replace=False).astype(np.int32) for _ in range(2))
        times = self.library.move(operation, here, there)
        self.pipe.send(there)
        if not np.array_equal(checksums(self.pool, here), self.pipe.recv()):
            sys.exit("the blocks differ")
        return times

    @cached_property
    def calls(self) -> Calls:
        return self.library.calls()

    def list_calls(self) -> list[str]:
        return list(self.calls)

    def time_call(self, name: str) -> float:
        """Return microseconds: the median of the batches of ten calls that fit in 10 ms, after 5 ms of warming up."""
        call = self.calls[name]
        for seconds in (0.005, 0.01):
            batches, deadline = [], now() + seconds
            while (began := now()) < deadline or not batches:
                for _ in range(10):
                    call()
                batches.append(now() - began)
        self.pipe.send([0])  # which has the owner take its notifications
        self.pipe.recv()
        return statistics.median(batches) / 10 * 1e6


def main(api: str, size: str, block: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # where the libraries log
    initiator = Initiator(api, int(size), int(block))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(initiator, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
