"""PyTorch's and CuPy's CUDA memory, on a real GPU. test_cuda.py has what the fake of the driver can show."""

import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferry

pytestmark = pytest.mark.skipif(not os.environ.get("FERRY_TEST_GPU"), reason="FERRY_TEST_GPU does not promise a GPU")

BLOCK = 4096
SLOW = 400_000_000  # GPU cycles, which are 0.2 s on an H100


@pytest.fixture
def noise(torch):
    return lambda *shape: torch.randint(1, 256, shape, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("kind", ["cuda", "cpu", "pinned"])
def test_scattered_blocks_go_to_a_peer_and_come_back(torch, noise, agent, other, peer, kind):
    here, back, picks = noise(3000, BLOCK), noise(3000, BLOCK), torch.randperm(3000)
    there = torch.zeros_like(here, device=kind.replace("pinned", "cpu"), pin_memory=kind == "pinned")
    torch.cuda.synchronize()
    with other.share(other.register(there).all(), ferry.READ | ferry.WRITE) as share:
        remote = peer.open(share.name).all()
        agent.copy(remote, agent.register(here).blocks(BLOCK).pick(picks))
        agent.copy(agent.register(back).blocks(BLOCK).pick(picks.cuda()), remote)
    assert torch.equal(there.cuda(), here[picks])
    assert torch.equal(back, here)


@pytest.mark.parametrize("pinned", [False, True])
def test_blocks_are_offloaded_and_the_tensors_stay_usable(torch, noise, agent, pinned):
    pool, picks = noise(3000, BLOCK), torch.randperm(3000)
    host = torch.zeros(3000, BLOCK, dtype=torch.uint8, pin_memory=pinned)
    with agent.register(pool) as on_gpu, agent.register(host) as on_host:
        agent.copy(on_host.all(), on_gpu.blocks(BLOCK).pick(picks))
        assert on_gpu.fallback is None
        assert torch.equal(host.cuda(), pool[picks])
    assert host.is_pinned() == pinned
    assert torch.equal(host.cuda(), pool[picks])


def test_a_tensor_that_is_partly_registered_can_still_be_copied_whole(torch, noise, agent):
    pool, host = noise(4 << 20), torch.zeros(3, 4 << 20, dtype=torch.uint8)
    with agent.register(host[0]) as first, agent.register(host[1]) as second:
        for region in first, second:
            agent.copy(region.all(), agent.register(pool).all())
        assert torch.equal(host.cuda(), torch.stack([pool, pool, torch.zeros_like(pool)]))
        assert torch.equal(host[1:].cuda()[0], pool)
        host.copy_(pool.flip(0).expand(3, -1))
        assert torch.equal(host[2], pool.flip(0).cpu())


@pytest.mark.parametrize("side_stream", [False, True])
def test_a_copy_follows_the_current_stream(torch, agent, side_stream):
    pool, host = torch.zeros(1 << 20, dtype=torch.uint8, device="cuda").fill_(1), agent.alloc(1 << 20)
    request = agent.prepare(host.all(), agent.register(pool).all())
    request.start().wait()
    with torch.cuda.stream(torch.cuda.Stream() if side_stream else torch.cuda.default_stream()):
        torch.cuda._sleep(SLOW)
        pool.fill_(7)
        assert not request.start().poll()
    request.wait()
    assert host.view() == b"\7" * (1 << 20)


def test_a_copy_does_not_wait_for_other_streams(torch, noise, agent):
    pool, host, busy = noise(512, BLOCK), agent.alloc(512 * BLOCK), torch.cuda.Stream()
    request = agent.prepare(host.all(), agent.register(pool).blocks(BLOCK).pick(range(511, -1, -1)))
    request.start().wait()
    with torch.cuda.stream(busy):
        torch.cuda._sleep(10 * SLOW)
    request.start().wait()
    assert not busy.query()
    busy.synchronize()
    assert host.view() == pool.flip(0).cpu().numpy().tobytes()


def test_a_copy_follows_an_event(torch, agent):
    pool, host, event = torch.zeros(8, dtype=torch.uint8, device="cuda").fill_(1), agent.alloc(8), torch.cuda.Event()
    region = agent.register(pool)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW)
        pool.fill_(7)
        event.record()
    agent.copy(host.all(), region.all(), after=region.event(event))
    assert host.view() == b"\7" * 8


def test_a_cupy_array_follows_its_stream(agent):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array, host = cupy.arange(1 << 20, dtype=cupy.int32), agent.alloc(4 << 20)
        region = agent.register(array)
        array += 1
        agent.copy(host.all(), region.all(), after=region.stream(stream))
        assert host.view() == array.get().tobytes()


def test_a_region_keeps_its_tensor_from_the_allocator(torch, noise, agent):
    pool, host = noise(32 << 20), agent.alloc(32 << 20)
    region, want = agent.register(pool), pool.cpu().numpy().tobytes()
    with pytest.raises(RuntimeError, match="not resizable"):
        pool.untyped_storage().resize_(0)
    del pool
    gc.collect()
    torch.cuda.empty_cache()
    noise(32 << 20)
    agent.copy(host.all(), region.all())
    assert host.view() == want
    before = torch.cuda.memory_allocated()
    region.close()
    assert torch.cuda.memory_allocated() == before - (32 << 20)


def test_copies_do_not_spoil_a_graph_that_another_thread_captures(torch, noise, agent):
    pool, total, graph = noise(512, BLOCK), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    want = pool.flip(0).cpu().numpy().tobytes()

    def offload():
        with agent.register(pool) as region, agent.alloc(region.size) as host:
            agent.copy(host.all(), region.blocks(BLOCK).pick(range(511, -1, -1)))
            return bytes(host.view())

    with ThreadPoolExecutor(1) as thread, torch.cuda.graph(graph):
        total += 1
        got = thread.submit(offload).result()
        total += 2
    graph.replay()
    assert (total.item(), got) == (3, want)


def test_many_threads_copy_beside_a_model(torch, noise, agent):
    pools, stop = [noise(2048, BLOCK) for _ in range(12)], threading.Event()
    torch.cuda.synchronize()

    def compute():
        with torch.cuda.stream(torch.cuda.Stream()):
            weights = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
            while not stop.is_set():
                (weights @ weights).sum().item()

    def there_and_back(pool):
        for _ in range(10):
            back, picks = torch.zeros_like(pool), torch.randperm(2048)
            with agent.alloc(pool.nbytes) as host, agent.register(pool) as src, agent.register(back) as dst:
                agent.copy(host.all(), src.blocks(BLOCK).pick(picks))
                agent.copy(dst.blocks(BLOCK).pick(picks), host.all())
            assert torch.equal(back, pool)

    with ThreadPoolExecutor(1 + len(pools)) as threads:
        model = threads.submit(compute)
        try:
            list(threads.map(there_and_back, pools))
        finally:
            stop.set()
        model.result()


@pytest.mark.parametrize("how", [{}, {"direct": True}, {"gds": True}], ids=str)
def test_blocks_go_to_a_file_and_come_back(torch, noise, agent, tmp_path, how):
    pool, back, picks = noise(3000, BLOCK), noise(3000, BLOCK), torch.randperm(3000)
    with agent.open_file(tmp_path / "blocks", size=pool.nbytes, create=True, **how) as file:
        agent.copy(file.all(), agent.register(pool).blocks(BLOCK).pick(picks))
        agent.copy(agent.register(back).blocks(BLOCK).pick(picks), file.all())
    assert (tmp_path / "blocks").read_bytes() == pool[picks].cpu().numpy().tobytes()
    assert torch.equal(back, pool)


@pytest.mark.parametrize("allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_each_of_pytorchs_allocators_and_an_exit_with_all_open(program, monkeypatch, allocator):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    source = """
        import ferry, torch
        agent, picks = ferry.Agent("here"), torch.randperm(25_000)
        spacer = torch.zeros(3 << 20, dtype=torch.uint8, device="cuda")
        tensors = [torch.randint(256, (25_000, 4096), dtype=torch.uint8, device="cuda") for _ in range(3)]
        (pool, whole, scattered), host = map(agent.register, tensors), agent.alloc(tensors[0].nbytes)
        agent.copy(whole.all(), pool.all())
        agent.copy(host.all(), pool.all())
        agent.copy(scattered.all(), host.blocks(4096).pick(picks))
        print(torch.equal(tensors[1], tensors[0]), torch.equal(tensors[2], tensors[0][picks]), pool.fallback)
        running = agent.prepare(host.all(), pool.all()).start()
    """
    assert program(source) == "True True None\n"
