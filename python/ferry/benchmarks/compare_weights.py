"""Compare ferry.weights with torch.distributed's gloo broadcast followed by slicing, in turns.

One trainer rank has layers shaped as Llama-3.1-8B's, and each receiver has its tensor-parallel part. Gloo gets the
settings that are fastest in a search, and a trainer whose tensors are already packed in one buffer. Every update is
verified. Everything runs in a network namespace that has only loopback.
"""

import argparse
import itertools
import os
import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

import ferry

WIDTH, KV_WIDTH, INNER = 4096, 1024, 14336
# The shape of each matrix, and the dimension that tensor parallelism cuts.
LAYER = {
    "q_proj": (WIDTH, WIDTH, 0),
    "k_proj": (KV_WIDTH, WIDTH, 0),
    "v_proj": (KV_WIDTH, WIDTH, 0),
    "o_proj": (WIDTH, WIDTH, 1),
    "gate_proj": (INNER, WIDTH, 0),
    "up_proj": (INNER, WIDTH, 0),
    "down_proj": (WIDTH, INNER, 1),
}
BUCKET_MIB, IN_FLIGHT, CONNECTIONS = (1, 4, 16, 128), (1, 4), (1, 2, 4)  # the largest bucket holds any whole tensor

Tensors = dict[str, torch.Tensor]


class Method(NamedTuple):
    update: Callable[[int], object]  # given the step
    tensors: Tensors


class Rank:
    """Rank 0 is the trainer. Every rank makes the same first version, and each later one adds 1 to every element."""

    def __init__(self, rank: int, options: argparse.Namespace) -> None:
        self.rank, self.step, self.parts = rank, 0, options.receiver_tp
        self.part = (rank - 1) % self.parts
        self.shapes = {f"{layer}.{name}": shape for layer in range(options.layers) for name, shape in LAYER.items()}
        sizes = [rows * columns for rows, columns, _ in self.shapes.values()]
        packed = torch.randint(1 << 15, (sum(sizes),), dtype=torch.int16, generator=torch.manual_seed(0))
        self.bytes = packed.nbytes
        views = zip(self.shapes, packed.split(sizes), strict=True)
        self.own = {name: part.view(self.shapes[name][:2]) for name, part in views}
        if rank > 0:
            self.own = {name: whole[self.box(name)].clone() for name, whole in self.own.items()}

    def box(self, name: str) -> tuple[slice, ...]:
        *shape, dim = self.shapes[name]
        length = -(-shape[dim] // self.parts)
        cut = slice(self.part * length, min((self.part + 1) * length, shape[dim]))
        return tuple(cut if d == dim else slice(0, shape[d]) for d in range(2))

    def tensors(self) -> Tensors:
        return {name: torch.zeros_like(tensor) for name, tensor in self.own.items()} if self.rank else self.own

    def time(self, method: Method) -> float:
        self.step += 1
        for tensor in self.own.values():
            tensor += 1
        dist.barrier()
        began = time.perf_counter()
        method.update(self.step)
        dist.barrier()
        seconds = torch.tensor(time.perf_counter() - began)
        if not all(torch.equal(method.tensors[name], tensor) for name, tensor in self.own.items()):
            raise RuntimeError(f"rank {self.rank} has the wrong weights")
        dist.broadcast(seconds, 0)
        return seconds.item()


def with_ferry(rank: Rank, transport: str, stack: ExitStack) -> Method:
    agent = stack.enter_context(ferry.Agent(f"rank {rank.rank}", settings={"FERRY_TRANSPORT": transport}))
    tensors, tickets = rank.tensors(), [agent.ticket]
    dist.broadcast_object_list(tickets, 0)
    if rank.rank > 0:
        shards = {name: ferry.weights.Shard(dim, rank.part, rank.parts) for name, (_, _, dim) in rank.shapes.items()}
        subscriber = ferry.weights.Subscriber(agent, "bench", tensors, shards=shards, seeds=tickets)
        return Method(stack.enter_context(subscriber).update, tensors)
    publisher = stack.enter_context(ferry.weights.Publisher(agent, "bench", tensors, rank=0, ranks=1))

    def publish(step: int) -> None:
        with publisher.publish(step) as version:
            version.wait(subscribers=dist.get_world_size() - 1, timeout=600)

    return Method(publish, tensors)


def buckets(rank: Rank, size: int) -> Iterator[tuple[str, int, int]]:
    """Cuts each matrix into runs of rows, of at most so many bytes."""
    for name, (rows, columns, _) in rank.shapes.items():
        run = max(1, size // (2 * columns))
        yield from ((name, first, min(first + run, rows)) for first in range(0, rows, run))


def with_gloo(rank: Rank, tensors: Tensors, group: Any, buffers: list[torch.Tensor]) -> Method:
    """Receivers slice one bucket while the next ones arrive. All views are made in advance."""
    staging, in_flight, steps = itertools.cycle(buffers), len(buffers), []
    for name, first, end in buckets(rank, buffers[0].nbytes):
        if rank.rank == 0:
            steps.append((tensors[name][first:end].view(torch.uint8), None, None))
            continue
        (rows, columns), width = rank.box(name), rank.shapes[name][1]
        bucket = next(staging)[: (end - first) * width].view(-1, width)
        low, high = max(first, rows.start), min(end, rows.stop)
        into = tensors[name][low - rows.start : high - rows.start] if low < high else None
        steps.append((bucket.view(torch.uint8), into, bucket[low - first : high - first, columns]))

    def update(_: int) -> None:
        works = [dist.broadcast(bucket, 0, group, async_op=True) for bucket, _, _ in steps[:in_flight]]
        for i, (_, into, part) in enumerate(steps):
            works[i].wait()
            if into is not None:
                into.copy_(part)
            if i + in_flight < len(steps):
                works.append(dist.broadcast(steps[i + in_flight][0], 0, group, async_op=True))

    return Method(update, tensors)


def tune_gloo(rank: Rank) -> tuple[str, Method]:
    methods, tensors = {}, rank.tensors()
    staging = torch.zeros(max(IN_FLIGHT), max(BUCKET_MIB) << 19, dtype=torch.int16)
    for connections in CONNECTIONS:
        os.environ["GLOO_SOCKET_IFNAME"] = ",".join(["lo"] * connections)
        group = dist.new_group(backend="gloo")
        for mib, in_flight in itertools.product(BUCKET_MIB, IN_FLIGHT):
            name = f"gloo, buckets of {mib} MiB, {in_flight} in flight, connections: {connections}"
            methods[name] = with_gloo(rank, tensors, group, list(staging[:in_flight, : mib << 19]))
    finalists = sorted(methods, key=lambda name: rank.time(methods[name]))[:4]
    best = min(finalists, key=lambda name: statistics.median(rank.time(methods[name]) for _ in range(3)))
    return best, methods[best]


def run(number: int, options: argparse.Namespace) -> None:
    torch.set_num_threads(options.threads)
    dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=number, world_size=options.ranks)
    rank = Rank(number, options)
    with ExitStack() as stack:
        baseline, gloo = tune_gloo(rank)
        methods = {baseline: gloo} | {f"Ferry, {name}": with_ferry(rank, name, stack) for name in options.transport}
        turns = [{name: rank.time(method) for name, method in methods.items()} for _ in range(1 + options.turns)][1:]
    if number == 0:
        print(f"{rank.bytes >> 20} MiB to {options.receivers} x {rank.parts} ranks: the median of {len(turns)} turns")
        for name in methods:
            seconds = statistics.median(turn[name] for turn in turns)
            ratios = sorted(turn[baseline] / turn[name] for turn in turns)
            spread = f"{statistics.median(ratios):.2f} times gloo ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"{name}: {seconds:.3f} s, {rank.bytes / seconds / 1e9:.2f} GB/s, {spread}")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--receiver_tp", type=int, default=2, help="the ranks of each receiver")
    parser.add_argument("--receivers", type=int, default=1)
    parser.add_argument("--layers", type=int, default=1, help="of 416 MiB each")
    parser.add_argument("--transport", nargs="+", default=["shm", "tcp"], choices=["shm", "tcp"])
    parser.add_argument("--threads", type=int, default=1, help="PyTorch's in each rank, for slicing")
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:  # PyTorch's store listens on every interface
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # it warns that there is no DNS
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *inside])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    options.ranks = 1 + options.receivers * options.receiver_tp
    torch.multiprocessing.start_processes(run, (options,), options.ranks, start_method="fork")


if __name__ == "__main__":
    main()
