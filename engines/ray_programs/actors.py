"""Passes tensors between Ray's actors by NIXL: actors.py HOST:PORT CASE...

It prints how many bytes the receivers were given.
"""

import hashlib
import os
import signal
import sys
import time

import ray
import torch
from ray.exceptions import RayDirectTransportError
from ray.experimental import register_nixl_memory, register_nixl_memory_pool, set_target_for_ref

MIB = 1 << 20
moved = 0


def make(seed, size):
    """Returns tensors of several shapes and types. Most of the bytes are in the first."""
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.rand(size // 4, generator=generator),
        torch.rand(3, 5, 7, generator=generator).to(torch.bfloat16),
        torch.randint(256, (13,), generator=generator, dtype=torch.uint8),
        torch.randint(1 << 40, (64, 8), generator=generator)[16:32],  # a part of its storage
    ]


def digest(tensors):
    return [(t.shape, t.dtype, hashlib.sha256(t.view(torch.uint8).numpy()).digest()) for t in tensors]


@ray.remote(num_cpus=0, enable_tensor_transport=True)
class Worker:
    @ray.method(tensor_transport="nixl")
    def make(self, seed, size):
        return make(seed, size)

    def digest(self, tensors):
        return digest(tensors)

    def share(self, seed, size):
        self.weights = make(seed, size)
        for tensor in self.weights:
            register_nixl_memory(tensor)
        return [ray.put(self.weights, _tensor_transport="nixl")]

    def overwrite(self, seed, size):
        for tensor, values in zip(self.weights, make(seed, size), strict=True):
            tensor.copy_(values)

    def read_in_place(self, refs, size):
        buffers = [torch.zeros_like(tensor) for tensor in make(0, size)]
        set_target_for_ref(refs[0], buffers)
        ray.get(refs[0])
        return digest(buffers)

    def pid(self):
        return os.getpid()

    def use_pool(self, size):
        register_nixl_memory_pool(size, torch.device("cpu"))


def check(result, seed, size):
    global moved
    assert ray.get(result, timeout=120) == digest(make(seed, size)), f"the tensors of seed {seed} are wrong"
    moved += size


def results(sender, receiver):
    """Ray registers each result, and deregisters it when it is freed. The receiver then adds the sender again."""
    for seed in range(40):
        size = 4 << seed % 24
        check(receiver.digest.remote(sender.make.remote(seed, size)), seed, size)

    # Many at once, and in both directions.
    pending = [receiver.digest.remote(sender.make.remote(seed, MIB)) for seed in range(32)]
    back = sender.digest.remote(receiver.make.remote(99, MIB))
    for seed, result in enumerate(pending):
        check(result, seed, MIB)
    assert ray.get(back) == digest(make(99, MIB))


def weights(sender, receiver):
    """Reads give what the sender's memory holds now, so they cannot have come from a copy in Ray's object store."""
    refs = ray.get(sender.share.remote(0, 16 * MIB))
    for seed in 1, 2, 3:
        ray.get(sender.overwrite.remote(seed, 16 * MIB))
        check(receiver.read_in_place.remote(refs, 16 * MIB), seed, 16 * MIB)


def pool(sender, receiver):
    """The sender packs results into one registered buffer, whose space is used again."""
    ray.get(sender.use_pool.remote(64 * MIB))
    for seed in range(40):
        check(receiver.digest.remote(sender.make.remote(seed, 4 * MIB)), seed, 4 * MIB)


def kill(actor):
    """Returns once the actor's process has ended."""
    pid, deadline = ray.get(actor.pid.remote()), time.monotonic() + 60
    os.kill(pid, signal.SIGKILL)
    while os.path.exists(f"/proc/{pid}"):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def killed(sender, receiver):
    """A read from a dead actor fails, and the receiver goes on with another."""
    doomed = Worker.remote()
    refs = [doomed.make.remote(0, 16 * MIB)]  # owned here, or Ray would fail the read before NIXL is asked
    check(receiver.digest.remote(refs[0]), 0, 16 * MIB)
    kill(doomed)
    try:
        ray.get(receiver.read_in_place.remote(refs, 16 * MIB), timeout=120)
    except RayDirectTransportError as error:
        print(error)
    else:
        raise AssertionError("a read from a dead actor succeeded")
    check(receiver.digest.remote(sender.make.remote(1, MIB)), 1, MIB)


def restarted(sender, receiver):
    """Ray names an agent after its actor, so a new process comes back under a name that the receiver knows."""
    for seed in range(2):
        if seed:
            kill(sender)
        refs = ray.get(sender.share.remote(seed, 16 * MIB))
        check(receiver.read_in_place.remote(refs, 16 * MIB), seed, 16 * MIB)


ray.init(address=sys.argv[1])
actors = Worker.options(max_restarts=1, max_task_retries=-1).remote(), Worker.remote()
for case in sys.argv[2:]:
    globals()[case](*actors)
print("moved", moved)
