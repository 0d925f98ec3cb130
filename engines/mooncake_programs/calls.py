"""Makes the same calls on whichever mooncake is installed, and prints the outcome of each as JSON.

An outcome is what a call returns or the class of what it raises, with whatever it was to move. Calls that would crash
Mooncake are left to the drop-in's own tests.
"""

import ctypes
import json
import time

import numpy as np
from mooncake.engine import Read, TransferEngine, TransferNotify, TransferOpcode, Write

SIZE = 1 << 20
NOBODY = "127.0.0.1:9"  # nothing listens in this network namespace
outcomes = {}


def record(name, call, *args, **kwargs):
    assert name not in outcomes
    try:
        outcomes[name] = call(*args, **kwargs)
    except Exception as error:
        outcomes[name] = type(error).__name__


class Side:
    """An engine with two registered buffers, which have a gap between them that is not."""

    def __init__(self, name):
        self.engine = TransferEngine()
        record(f"initialize {name}", self.engine.initialize, "127.0.0.1", "P2PHANDSHAKE", "tcp", "")
        self.name = f"127.0.0.1:{self.engine.get_rpc_port()}"
        self.memory = np.zeros(4 * SIZE, np.uint8)
        self.first, self.gap, self.second, self.spare = (self.memory.ctypes.data + i * SIZE for i in range(4))
        record(f"register {name}", self.engine.batch_register_memory, [self.second, self.first], [SIZE, SIZE])


a, b = Side("a"), Side("b")
engine, noise = a.engine, np.random.default_rng(0)


def moves(name, call, local, remote, lengths, target=b):
    """Records a transfer's result, and which side's bytes are then on both."""
    for side in a, b:
        side.memory[:] = noise.integers(0, 256, 4 * SIZE, np.uint8)

    def pieces(addresses):
        return b"".join(map(ctypes.string_at, map(int, addresses), map(int, lengths)))

    before = {"written": pieces(local), "read": pieces(remote)}
    record(name, call, target.name, local, remote, lengths)
    after = [way for way, content in before.items() if content and pieces(local) == pieces(remote) == content]
    outcomes[name] = [outcomes[name], *after]


def single(method, *more):
    return lambda target, *columns: method(target, *(column[0] for column in columns), *more)


def batch(method, *more):
    return lambda *arguments: method(*arguments, *more)


def polled(submit):
    def call(*arguments):
        batch_id = submit(*arguments)
        deadline = time.monotonic() + 100
        while batch_id and not (status := engine.transfer_check_status(batch_id)):
            assert time.monotonic() < deadline
        return status if batch_id else "no ID"

    return call


def awaited(submit):
    return lambda *args: engine.get_batch_transfer_status([batch_id]) if (batch_id := submit(*args)) else "no ID"


def setting_up():
    record("a port in Mooncake's range", lambda: 15000 <= engine.get_rpc_port() <= 17000)
    record("topology", lambda: json.loads(engine.get_local_topology()))
    record("topology of an absent device", lambda: json.loads(engine.get_local_topology("mlx5_99")))
    record("opcodes", lambda: [int(Read), int(Write), Read.name, TransferEngine.TransferOpcode is TransferOpcode])
    record("an empty notification", lambda: [TransferNotify().name, TransferNotify().msg])
    record("get_engine", lambda: bool(engine.get_engine()))
    record("get_engine_ptr", lambda: bool(engine.get_engine_ptr()))
    record("a probe before initialize", TransferEngine().send_probe, b.name)
    record("initialize with too few arguments", TransferEngine().initialize, "127.0.0.1", "P2PHANDSHAKE")
    record("initialize with a number", TransferEngine().initialize, 1, "P2PHANDSHAKE", "tcp", "")
    record("initialize_ext", TransferEngine().initialize_ext, "127.0.0.1", "P2PHANDSHAKE", "tcp", "", "")
    for name, host, protocol, devices in (
        ("for RDMA with no NIC", "127.0.0.1", "rdma", ""),
        ("with an absent device", "127.0.0.1", "rdma", "mlx5_99"),
        ("with an unknown protocol", "127.0.0.1", "pigeon", ""),
        ("with a name and a port", "localhost:1234", "tcp", ""),
    ):
        other = TransferEngine()
        record(f"initialize {name}", other.initialize, host, "P2PHANDSHAKE", protocol, devices)
        record(f"probe an engine {name}", engine.send_probe, f"localhost:{other.get_rpc_port()}")


def registering():
    for name, method, *arguments in (
        ("register again", engine.register_memory, a.first, SIZE),
        ("register inside", engine.register_memory, a.first + 8, 8),
        ("register across an end", engine.register_memory, a.gap - 1, 8),
        ("register no bytes", engine.register_memory, a.gap, 0),
        ("register a negative address", engine.register_memory, -1, 8),
        ("register a fraction", engine.register_memory, a.gap, 1.5),
        ("register unmapped memory", engine.register_memory, 1 << 46, 8),
        ("register nothing", engine.batch_register_memory, [], []),
        ("register a batch that overlaps itself", engine.batch_register_memory, [a.gap + 4, a.gap], [8, 8]),
        ("register a batch with an old buffer", engine.batch_register_memory, [a.gap, a.first], [8, 8]),
        ("register a batch with an empty buffer", engine.batch_register_memory, [a.gap, a.spare], [8, 0]),
        ("register what those have left alone", engine.register_memory, a.gap, SIZE, "cpu:0"),
        ("unregister inside", engine.unregister_memory, a.gap + 8),
        ("register what that has left", engine.register_memory, a.gap, SIZE),
        ("unregister", engine.unregister_memory, a.gap),
        ("unregister again", engine.unregister_memory, a.gap),
        ("unregister nothing", engine.batch_unregister_memory, []),
        ("register NumPy's numbers", engine.batch_register_memory, np.array([a.gap]), np.array([8])),
        ("unregister a batch with an unknown buffer", engine.batch_unregister_memory, [a.spare, a.gap]),
        ("register what that has unregistered", engine.register_memory, a.gap, 8),
        ("register a tuple", engine.batch_register_memory, (a.spare,), (8,)),
        ("unregister a tuple", engine.batch_unregister_memory, (a.spare,)),
        ("unregister a text", engine.unregister_memory, "1"),
    ):
        record(name, method, *arguments)


def managing():
    for size in 1, 5000, 300 << 20:
        address = engine.allocate_managed_buffer(size)
        record(f"write {size} managed bytes", engine.write_bytes_to_buffer, address + size - 1, b"\7 and more", 1)
        record(f"send {size} managed bytes", engine.transfer_sync_write, b.name, address + size - 1, b.first, 1)
        record(f"read {size} managed bytes", lambda: list(engine.read_bytes_from_buffer(b.first, 1)))
        record(f"free {size} managed bytes", engine.free_managed_buffer, address, size)
        b.memory[0] = 0
    record("allocate too much", engine.allocate_managed_buffer, 1 << 60)
    record("write a text", engine.write_bytes_to_buffer, a.first, "a\0é", 4)
    record("read the text", lambda: engine.read_bytes_from_buffer(a.first, 4).decode())
    record("read no bytes", lambda: list(engine.read_bytes_from_buffer(a.first, 0)))


def probing():
    for name, target in {"a peer": b.name, "itself": a.name, "nobody": NOBODY, "no name": ""}.items():
        record(f"probe {name}", engine.send_probe, target)
    record("warm up", engine.warmup_efa_segment, b.name)
    record("warm up nobody", engine.warmup_efa_segment, NOBODY)
    record("the first buffer", lambda: engine.get_first_buffer_address(b.name) == b.second)
    record("the first buffer of nobody", engine.get_first_buffer_address, NOBODY)


singles = {
    "transfer_sync_read": single(engine.transfer_sync_read),
    "transfer_sync_write": single(engine.transfer_sync_write),
    "transfer_sync Read": single(engine.transfer_sync, Read),
    "transfer_sync Write": single(engine.transfer_sync, Write),
    "transfer_submit_write": polled(single(engine.transfer_submit_write)),
}
batches = {
    "batch_transfer_sync_read": engine.batch_transfer_sync_read,
    "batch_transfer_sync_write": engine.batch_transfer_sync_write,
    "batch_transfer_sync Read": batch(engine.batch_transfer_sync, Read),
    "batch_transfer_sync Write": batch(engine.batch_transfer_sync, Write),
    "batch_transfer_async_read": awaited(engine.batch_transfer_async_read),
    "batch_transfer_async_write": awaited(engine.batch_transfer_async_write),
    "batch_transfer_async Read": awaited(batch(engine.batch_transfer_async, Read)),
    "batch_transfer_async Write": awaited(batch(engine.batch_transfer_async, Write)),
}


def transferring():
    one = [a.first + 3], [b.second + 5], [70_000]
    many = [a.second + 100, a.first, a.first + 9], [b.first, b.second + 7, b.first + 5000], [4096, 1, 300_000]
    for name, call in (singles | batches).items():
        moves(name, call, *one)
        moves(f"{name} with itself", call, [a.first], [a.second], [4096], target=a)
        record(f"{name} with nobody", call, NOBODY, *one)
        record(f"{name} with no text for a name", call, 1, *one)
        record(f"{name} of a negative length", call, b.name, [a.first], [b.first], [-1])
    for name, call in batches.items():
        moves(f"{name} of many", call, *many)
        moves(f"{name} of arrays", call, *map(np.array, many))
        record(f"{name} of unequal lists", call, b.name, *many[:2], [1])
    for name in "batch_transfer_sync_read", "batch_transfer_sync_write":
        moves(f"{name} of nothing", batches[name], [], [], [])
        moves(f"{name} of no bytes", batches[name], [a.first], [b.first], [0])
        moves(f"{name} outside its own buffers", batches[name], [a.spare], [b.first], [8])
    record("an opcode that is a number", engine.transfer_sync, b.name, a.first, b.first, 8, 1)
    record("wait for no batches", engine.get_batch_transfer_status, [])
    keywords = {"buffer": a.first, "peer_buffer_address": b.first, "length": 8, "transport_hint": "tcp"}
    record("keywords", engine.transfer_sync_write, target_hostname=b.name, **keywords)


def notifying():
    def notified():
        deadline = time.monotonic() + 100
        while not (arrived := b.engine.get_notifies()):
            assert time.monotonic() < deadline
        return [[notification.name, notification.msg] for notification in arrived]

    record("no notifications", b.engine.get_notifies)
    for name, method, shape in ("single", engine.transfer_sync, single), ("batch", engine.batch_transfer_sync, batch):
        for opcode in Read, Write:
            call = shape(method, opcode, TransferNotify(name, "délivré"))
            moves(f"a {name} {opcode.name} with a notification", call, [a.first], [b.first], [8])
            record(f"the notification of a {name} {opcode.name}", notified)
    record("a notification that is a text", engine.transfer_sync, b.name, a.first, b.first, 8, Write, "done")


def changing():
    write = engine.batch_transfer_sync_write
    b.engine.register_memory(b.spare, SIZE)
    moves("write to a later registration", write, [a.first], [b.spare], [8])
    b.engine.unregister_memory(b.spare)
    b.engine.register_memory(b.spare, SIZE)
    moves("write to what has been registered again", write, [a.first], [b.spare], [8])


def refusing():
    """These come last, since Mooncake's next transfer may fail on the connection that a refusal has closed."""
    write = engine.batch_transfer_sync_write
    b.engine.unregister_memory(b.spare)
    moves("write to what has been unregistered", write, [a.first], [b.spare], [8])
    for name, call in (singles | batches).items():
        moves(f"{name} outside the peer's buffers", call, [a.first], [b.gap], [8])
        moves(f"{name} past the end of a peer's buffer", call, [a.first], [b.gap - 4], [8])
    del b.engine
    moves("write to an engine that has been collected", write, [a.first], [b.first], [8])


for part in setting_up, registering, probing, transferring, managing, notifying, changing, refusing:
    part()
print("\noutcomes", json.dumps(outcomes), flush=True)
