"""GPU memory, on the fake of the driver."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from ctypes import c_uint64
from types import SimpleNamespace

import pytest
from fake_gpu import content, enter

import ferry


def test_a_peer_writes_blocks_of_a_cuda_array(gpu, agent, other, peer):
    pool = other.register(gpu.array(8, shape=(2, 1, 2), strides=(4, 64, 2)))
    with other.share(pool.blocks(4).pick([1, 0]), ferry.WRITE) as share:
        agent.copy(peer.open(share.name).all(), agent.register(b"01234567").all())
    assert content(other, pool) == b"45670123"


def test_a_file_uses_gpudirect_storage_or_says_why_not(gpu, agent, tmp_path):
    data, pool = os.urandom(8192), agent.register(gpu.array(8192))
    (tmp_path / "blocks").write_bytes(data)
    with agent.open_file(tmp_path / "blocks", write=True, gds=True) as file:
        read = agent.prepare(pool.all(), file.all())
        read.start()
        read.wait()
        assert (read.stats.path, read.fallback, content(agent, pool)) == ("gds", None, data)
        agent.copy(file.range(0, 100), pool.range(100, 100))
        file.sync()
        assert "not multiples of 4096" in file.fallback
    assert (tmp_path / "blocks").read_bytes() == data[100:200] + data[100:]


def test_a_group_takes_gpu_memory_only_as_a_list(gpu, agent):
    array = gpu.array(8)
    pool = agent.register(array)
    with ferry.Group.join(rank=0, size=1) as group:
        with pytest.raises(ferry.InvalidError, match="registered List"):
            group.broadcast(array)
        group.send(b"01234567", 0)
        group.receive(pool.blocks(4).pick([1, 0]), timeout=30)
    assert content(agent, pool) == b"45670123"


def test_weights_go_between_gpus_once_the_stream_has_written_them(gpu, agent, other):
    whole, column = gpu.array(8, shape=(2, 2)), gpu.array(4, shape=(2, 1))
    whole.__cuda_array_interface__["stream"] = (stream := gpu.make("cuStreamCreate", 1)).value
    with (
        ferry.weights.Publisher(other, "m", {"w": whole}) as publisher,
        ferry.weights.Subscriber(
            agent, "m", {"w": column}, shards={"w": ferry.weights.Shard(1, 1, 2)}, seeds=other.ticket
        ) as subscriber,
    ):
        _, release = gpu.fill_later(whole, 7, stream)
        with pytest.raises(ferry.TimeoutError):
            publisher.publish(1, timeout=0.05)
        release()
        with publisher.publish(1):
            subscriber.update(timeout=30)
    assert content(agent, agent.register(column)) == b"\7" * 4


class Array(SimpleNamespace):
    """One that can have a weak reference."""


def test_a_mapped_array_is_kept_until_a_frozen_peer_has_unmapped_it(gpu, agent):
    array = Array(**vars(gpu.array(8)))
    pool, alive = agent.register(array), weakref.ref(array)
    agent.copy(pool.all(), agent.register(b"01234567").all())
    with pytest.raises(ferry.DeniedError, match="mappable needs READ"):
        agent.share(pool.all(), ferry.WRITE, mappable=True)
    share = agent.share(pool.all(), ferry.READ, mappable=True)
    command = [sys.executable, __file__, gpu.driver._name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        try:
            print(agent.ticket, share.name, file=reader.stdin, flush=True)
            assert reader.stdout.readline().split() == ["cuda", "None", "01234567"]
            reader.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, reader.pid, os.WSTOPPED)
            del array
            pool.close()
            time.sleep(0.05)
            assert alive() is not None
            other = Array(**vars(gpu.array(8)))
            agent.register(other).close()
            other = weakref.ref(other)
            assert other() is None, "memory that the peer has never mapped waits for it"
            reader.send_signal(signal.SIGCONT)
            deadline = time.monotonic() + 30
            while alive() is not None:
                assert time.monotonic() < deadline
                time.sleep(0.001)
        finally:
            reader.kill()


def read_a_share(driver):
    """Is the other process. It keeps the share mapped until its input ends."""
    (gpu, _), agent, (ticket, name) = enter(driver), ferry.Agent("reader"), input().split()
    mine, theirs = agent.register(gpu.array(8)), agent.connect(ticket).open(name)
    request = agent.prepare(mine.all(), theirs.all())
    request.start().wait()
    print(request.stats.path, request.fallback, content(agent, mine).decode(), flush=True)
    sys.stdin.read()


def tensor_at(torch, address, size, device=0, dtype=None):
    class OnGPU(torch.Tensor):
        def data_ptr(self):
            return address

    OnGPU.device = torch.device("cuda", device)
    return torch.zeros(size // 2, dtype=dtype or torch.bfloat16).as_subclass(OnGPU)


@pytest.fixture
def streams(gpu, torch, monkeypatch):
    """Stands for PyTorch's current stream on each device, which its build for CPUs lacks."""

    class Stream(SimpleNamespace):
        def wait_stream(self, other):
            event = gpu.make("cuEventCreate", 2)
            gpu.call("cuEventRecord", event, c_uint64(other.cuda_stream))
            gpu.call("cuStreamWaitEvent", c_uint64(self.cuda_stream), event, 0)

    streams = [Stream(cuda_stream=gpu.make("cuStreamCreate", 1).value) for _ in range(2)]
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: streams[device.index])
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return streams


def test_a_cuda_tensor_is_taken_by_its_pointer(gpu, agent, torch, streams):
    array = gpu.array(8)
    whole = agent.register(array)
    agent.copy(whole.all(), agent.register(b"01234567").all())
    assert content(agent, agent.register(tensor_at(torch, array.at + 4, 4))) == b"4567"


@pytest.mark.parametrize("busy", [0, 1])
def test_a_copy_of_tensors_follows_each_current_stream(gpu, agent, torch, streams, busy):
    arrays, host = [gpu.array(8), gpu.array(8)], agent.alloc(16)
    tensors = [agent.register(tensor_at(torch, array.at, 8, device)) for device, array in enumerate(arrays)]
    request = agent.prepare(host.all(), tensors[0].all() + tensors[1].all())
    stream, release = gpu.fill_later(arrays[busy], 7)
    streams[busy].cuda_stream = stream.value
    assert not request.start().poll(0.05)
    release()
    request.wait()
    assert host.view()[8 * busy :][:8] == b"\7" * 8


@pytest.mark.parametrize("kind", ["tensor", "array"])
@pytest.mark.parametrize("side", ["publisher", "subscriber"])
def test_weights_follow_the_work_on_their_stream(gpu, np, torch, agent, other, streams, kind, side):
    array, host = gpu.array(8), np.ones(4, np.float16)
    stream, on_gpu = c_uint64(streams[0].cuda_stream), array
    array.__cuda_array_interface__["stream"] = stream.value
    if kind == "tensor":
        on_gpu = tensor_at(torch, array.at, 8, dtype=torch.float16)
        storage = on_gpu.untyped_storage()
        storage.data_ptr = lambda: array.at
    source, target = (on_gpu, host) if side == "publisher" else (host, on_gpu)
    with (
        ferry.weights.Publisher(other, "m", {"w": source}) as publisher,
        ferry.weights.Subscriber(agent, "m", {"w": target}, seeds=other.ticket) as subscriber,
        ThreadPoolExecutor(1) as thread,
    ):
        _, release = gpu.fill_later(array, 7, stream)
        sent = thread.submit(lambda: (publisher.publish(1, timeout=60), subscriber.update(timeout=60)))
        early = wait([sent], 0.2).done
        release()
        sent.result()
        assert not early
    gpu.call("cuStreamSynchronize", stream)
    wanted = b"\7" * 8 if side == "publisher" else np.ones(4, np.float16).tobytes()
    assert content(agent, agent.register(array)) == host.tobytes() == wanted


def test_a_message_of_a_tensor_follows_the_current_stream(gpu, agent, torch, streams):
    array, got = gpu.array(8), bytearray(8)
    stream, release = gpu.fill_later(array, 7)
    streams[0].synchronize = lambda: (release(), gpu.call("cuStreamSynchronize", stream))
    with ferry.Group.join(rank=0, size=1) as group, ThreadPoolExecutor(1) as thread:
        received = thread.submit(group.receive, got, timeout=30)
        group.send(agent.register(tensor_at(torch, array.at, 8)).all(), 0, timeout=30)
        received.result()
    assert got == b"\7" * 8


@pytest.mark.parametrize("kind", ["stream", "event"])
def test_a_copy_follows_the_work_on_a_stream(gpu, agent, kind):
    array = gpu.array(8)
    pool, host = agent.register(array), agent.alloc(8)
    stream, release = gpu.fill_later(array, 7)
    gate = pool.stream(SimpleNamespace(cuda_stream=stream.value))
    if kind == "event":
        event = gpu.make("cuEventCreate", 2)
        gpu.call("cuEventRecord", event, stream)
        gate = pool.event(event.value)
    request = agent.prepare(host.all(), pool.all()).start(after=gate)
    time.sleep(0.05)
    assert not request.poll()
    release()
    request.wait()
    assert host.view() == b"\7" * 8


def test_registering_waits_for_the_stream_that_an_array_names(gpu, agent):
    array = gpu.array(8)
    stream, release = gpu.fill_later(array, 7)
    array.__cuda_array_interface__["stream"] = stream.value
    timer = threading.Timer(0.2, release)
    timer.start()
    assert content(agent, agent.register(array)) == b"\7" * 8
    timer.join()


def test_bad_cuda_arrays_are_refused(gpu, agent):
    with pytest.raises(ferry.InvalidError, match="not contiguous"):
        agent.register(gpu.array(8, shape=(2,), strides=(4,)))
    with pytest.raises(ferry.RangeError):
        agent.register(gpu.array(8, shape=(1 << 20,)))
    array = gpu.array(8)
    array.__cuda_array_interface__["data"] = (array.at, True)
    with pytest.raises(ferry.DeniedError):
        agent.copy(agent.register(array).all(), agent.alloc(8).all())
    with pytest.raises(ferry.InvalidError, match="host memory"):
        agent.register(array).view()


if __name__ == "__main__":
    read_a_share(ctypes.CDLL(sys.argv[1]))
