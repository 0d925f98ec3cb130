"""Groups. Ranks are processes where that matters, and otherwise threads or coroutines."""

import array
import asyncio
import gc
import os
import socket
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import ferry
from ferry import _groups, _torch_store

SECRET = "sixteen bytes or more"


@pytest.fixture
def address():
    with _torch_store._reserve_port("127.0.0.1") as reservation:
        yield f"127.0.0.1:{reservation.getsockname()[1]}"


@pytest.fixture
def launch(address):
    """Runs commands or Python sources as ranks, with the variables of torchrun, and returns their outputs."""

    def run(*programs, statuses=None):
        variables = {"WORLD_SIZE": str(len(programs)), "FERRY_ROOT": address, "FERRY_SECRET": SECRET}
        with ExitStack() as stack:
            ranks = []
            for rank, program in enumerate(programs):
                command = [sys.executable, "-c", textwrap.dedent(program)] if isinstance(program, str) else program
                environment = os.environ | variables | {"RANK": str(rank), "GLOO_SOCKET_IFNAME": "lo"}
                ranks.append(stack.enter_context(subprocess.Popen(command, env=environment, stdout=-1, text=True)))
                stack.callback(ranks[-1].kill)
            outputs = [rank.communicate(timeout=100)[0].strip() for rank in ranks]
        assert [rank.returncode for rank in ranks] == (statuses or [0] * len(ranks))
        return outputs

    return run


def on_each(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


@pytest.fixture
def groups(address):
    joined = on_each(lambda rank: ferry.Group.join(rank=rank, size=3, root=address, secret=SECRET), range(3))
    yield joined
    on_each(ferry.Group.close, joined)
    assert not _groups._lent


@pytest.fixture
def alone():
    with ferry.Group.join(rank=0, size=1) as group:
        yield group


@pytest.mark.parametrize("length", [0, 5, 300_001])
def test_collectives_agree_with_numpy(groups, np, length):
    kinds = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)] + ["f2", "f4", "f8"]
    operations = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
    numbers = np.random.default_rng(1).integers(-9, 9, (3, length))

    def run(group):
        for kind in kinds:
            given = numbers.astype(kind)
            for name, operation in operations.items():
                got = np.empty(length, kind)
                group.allreduce(got, given[group.rank], op=name, timeout=30)
                assert np.array_equal(got, operation.reduce(given, dtype=kind)), (kind, name)
        for kind in ("f4", "c16", "?", "U3", ">i4"):
            given = numbers.astype(kind)
            mine, everyone = given[group.rank].copy(), np.zeros_like(given)
            group.allgather(everyone, mine, timeout=30)
            group.broadcast(mine, root=2, timeout=30)
            assert np.array_equal(everyone, given), kind
            assert np.array_equal(mine, given[2]), kind

    on_each(run, groups)


def test_plain_buffers_and_uneven_parts(groups, np):
    def run(group):
        text = b"hello" if group.rank == 0 else bytearray(5)
        group.broadcast(text, timeout=30)
        total = array.array("d", [group.rank])
        group.allreduce(total, timeout=30)
        parts = np.zeros(3, "c8")
        group.allgather(parts, np.full(group.rank, group.rank * 1j, "c8"), counts=range(3), timeout=30)
        return bytes(text), total[0], parts.tolist()

    assert on_each(run, groups) == [(b"hello", 3, [1j, 2j, 2j])] * 3


def test_tensors_agree_with_gloo_after_a_join_through_its_store(launch, torch):
    source = """
        import os, torch, torch.distributed as dist, ferry
        del os.environ["FERRY_SECRET"]
        dist.init_process_group(
            "gloo", init_method="tcp://" + os.environ.pop("FERRY_ROOT"), rank=int(os.environ["RANK"]), world_size=2
        )
        ferry.Group.join(store=dist.group.WORLD, secret="sixteen bytes or more").close()
        with ferry.Group.join(store=dist.group.WORLD) as group:
            torch.manual_seed(group.rank)
            for dtype in torch.bfloat16, torch.float16, torch.float32, torch.int64, torch.complex64:
                for op in ["sum"] if dtype.is_complex else ["sum", "product", "min", "max"]:
                    ours = (torch.randn(50, 1000) * 9).to(dtype)
                    theirs = ours.clone()
                    group.allreduce(ours, op=op)
                    dist.all_reduce(theirs, getattr(dist.ReduceOp, op.upper()))
                    assert torch.equal(ours, theirs), (dtype, op)
            scales = torch.full((3,), group.rank + 1.0).to(torch.float8_e4m3fn)
            group.broadcast(scales, root=1)
            print(group.rank, group.size, scales.float().tolist())
        dist.destroy_process_group()
    """
    assert launch(source, source) == [f"{rank} 2 [2.0, 2.0, 2.0]" for rank in range(2)]


def test_a_store_gives_its_secret_only_to_ranks_of_one_host(torch, monkeypatch):
    store = torch.distributed.HashStore()
    with pytest.raises(ferry.PeerLostError, match="rank 1"):
        ferry.Group.join(store=store, rank=0, size=4, timeout=0.05)
    with pytest.raises(ferry.DeniedError, match="rank 0 has no secret"):
        ferry.Group.join(store=store, rank=1, size=4, secret=SECRET)
    with pytest.raises(ferry.PeerLostError, match="rank 0 never set"):
        ferry.Group.join(store=store, rank=1, size=4, timeout=0.05)
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
    with pytest.raises(ferry.DeniedError, match=r"another host.*FERRY_SECRET"):
        ferry.Group.join(store=store, rank=2, size=4)


def test_ranks_in_c_and_python_make_one_group(launch, cc, root, tmp_path):
    source = root / "cmd/libferry/example/allreduce.c"
    strict = "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    cc(*strict, "-I", root / "cmd/libferry", "-o", tmp_path / "rank", source, os.environ["FERRY_LIBRARY"])
    python = """
        import array, ferry
        total = array.array("d", [10])
        ferry.Group.join().allreduce(total)  # exit or collection closes it
        print(total[0])
    """
    assert launch([tmp_path / "rank"], python, [tmp_path / "rank"]) == ["rank 0 has 14", "14.0", "rank 2 has 14"]


def test_a_killed_rank_is_named_to_the_others(launch):
    source = """
        import os, ferry
        group = ferry.Group.join(peer_timeout=3)
        if group.rank == 1:
            group.receive(bytearray(), 0), group.receive(bytearray(), 2)
            os.kill(os.getpid(), 9)
        try:
            group.send(b"", 1)
            group.allreduce(bytearray(1 << 20))
        except ferry.PeerLostError as error:
            print("rank 1" in str(error))
    """
    assert launch(source, source, source, statuses=[0, -9, 0]) == ["True", "", "True"]


def test_ctrl_c_a_fork_and_exit_under_a_receive(program):
    output = program("""
        import os, signal, threading, warnings, ferry
        group, data = ferry.Group.join(rank=0, size=1), bytearray(4)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            group.receive(data)
        except KeyboardInterrupt:
            group.send(b"late", 0)
        print(data, group.probe(timeout=30).size, flush=True)

        warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork() == 0:
            try:
                group.barrier()
            except ferry.ForkError:
                print("forked", flush=True)
            os._exit(0)
        os.wait()
        pending = group._receive(data, None, 7)
    """)
    assert output == "bytearray(b'\\x00\\x00\\x00\\x00') 4\nforked\n"


def test_an_interrupt_as_a_receive_begins_ends_it(alone, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    data = bytearray(4)
    monkeypatch.setattr(_groups, "Task", interrupt)
    with pytest.raises(KeyboardInterrupt):
        alone.receive(data)
    monkeypatch.undo()
    alone.send(b"late", 0, timeout=30)
    assert data == bytes(4)
    assert alone.probe(timeout=30).size == 4
    assert not _groups._lent


def test_a_mismatch_is_an_error_everywhere_and_the_group_goes_on(groups, np):
    def run(group):
        data = np.ones(4, "i4" if group.rank == 1 else "f4")
        with pytest.raises(ferry.MismatchError, match=r"int32.*float32|float32.*int32"):
            group.allreduce(data, timeout=30)
        group.barrier(timeout=30)
        return data.tolist()

    assert on_each(run, groups) == [[1] * 4] * 3


def test_a_collective_that_times_out_breaks_the_group(groups):
    with pytest.raises(ferry.TimeoutError, match="barrier"):
        groups[0].barrier(timeout=0.5)
    with pytest.raises(ferry.RevokedError):
        groups[1].barrier(timeout=30)


def test_messages_match_by_source_and_tag_and_fill_lists(groups, agent):
    groups[1].send(b"first", 0, tag=5)
    groups[2].send(agent.register(b"aabbcc").blocks(2).pick([2, 0]), 0, tag=6)
    data = bytearray(8)
    assert groups[0].probe(tag=6, timeout=30) == ferry.Envelope(source=2, tag=6, size=4)
    assert groups[0].receive(agent.register(data).strided(0, 1, 2, 4), 2, timeout=30) == (2, 6, 4)
    assert data == b"c\0c\0a\0a\0"
    with pytest.raises(ferry.RangeError):
        groups[0].receive(bytearray(4), timeout=30)
    with pytest.raises(ferry.TimeoutError, match="any rank"):
        groups[0].receive(data, timeout=0.01)


def test_asyncio_keeps_the_order_of_messages_and_one_collective_at_a_time(address):
    async def main():
        joins = (ferry.Group.join_async(rank=rank, size=2, root=address, secret=SECRET) for rank in range(2))
        first, second = await asyncio.gather(*joins)
        async with first, second:
            sent = [bytes([i]) * (1 << 16 if i % 2 else 8) for i in range(20)]
            got = [bytearray(len(message)) for message in sent]
            await asyncio.gather(*(first.send_async(m, 1) for m in sent), *map(second.receive_async, got))
            assert got == sent

            waiting = asyncio.ensure_future(first.barrier_async())
            await asyncio.sleep(0)
            with pytest.raises(ferry.ActiveError):
                await first.barrier_async()
            await asyncio.gather(waiting, second.barrier_async())

            async def collectives(group):
                mine, both = bytearray([group.rank + 1]), bytearray(2)
                await group.allgather_async(both, mine)
                await group.allreduce_async(both)
                await group.broadcast_async(mine, 1)
                return both + mine

            assert await asyncio.gather(collectives(first), collectives(second)) == [b"\2\4\2"] * 2

    asyncio.run(asyncio.wait_for(main(), 60))


def test_memory_is_kept_exactly_while_a_call_uses_it(alone, np):
    async def main():
        data = bytearray(8)
        receiving = asyncio.ensure_future(alone.receive_async(data))
        await asyncio.sleep(0)
        with pytest.raises(BufferError):
            data.clear()
        receiving.cancel()
        await asyncio.wait([receiving])
        del receiving
        gc.collect()
        data.clear()

    asyncio.run(main())
    data = np.zeros(8)
    kept, task = weakref.ref(data), alone._receive(data, None, None)
    del data
    assert kept() is not None
    task.close()
    assert kept() is None


def test_bad_arguments(alone, np, address):
    join, floats = ferry.Group.join, np.zeros(4, "f4")
    for kind, words, call in [
        (ferry.NotFoundError, "ferry run, torchrun", join),
        (ferry.InvalidError, "go together", lambda: join(rank=1)),
        (ferry.RangeError, "no rank 2", lambda: join(rank=2, size=2)),
        (ferry.DeniedError, "need a secret", lambda: join(rank=0, size=2, root=address)),
        (
            ferry.DeniedError,
            "FERRY_SECRET",
            lambda: join(root=address, settings={"FERRY_RANK": "0", "FERRY_SIZE": "2"}),
        ),
        (ferry.PeerLostError, "rank 1", lambda: join(rank=0, size=2, root=address, secret=SECRET, timeout=0.05)),
        (TypeError, "expected a Store", lambda: join(rank=0, size=1, store="here")),
        (ferry.DeniedError, "read-only", lambda: alone.allreduce(b"1234")),
        (ferry.DeniedError, "read-only", lambda: alone.receive(b"1234")),
        (ferry.InvalidError, "contiguous", lambda: alone.allreduce(floats[::2])),
        (ferry.InvalidError, "'sum'", lambda: alone.allreduce(floats, op="mean")),
        (ferry.InvalidError, "type >f4", lambda: alone.allreduce(floats.astype(">f4"))),
        (ferry.InvalidError, "max of .* complex64", lambda: alone.allreduce(floats.astype("c8"), op="max")),
        (ferry.InvalidError, "float32, and src int32", lambda: alone.allgather(floats, floats.astype("i4"))),
        (ferry.RangeError, "16 bytes, and src 8", lambda: alone.allreduce(floats, floats[:2])),
        (ferry.RangeError, "allgather", lambda: alone.allgather(floats, floats[:2])),
        (ferry.RangeError, "allgather", lambda: alone.allgather(floats, floats, counts=[1 << 62])),
        (ferry.RangeError, "0 counts", lambda: alone.allgather(floats, floats, counts=[])),
        (ferry.RangeError, "broadcast", lambda: alone.broadcast(floats, root=1)),
        (ferry.RangeError, "rank 1", lambda: alone.send(floats, 1)),
        (ferry.RangeError, "None stands for any", lambda: alone.receive(floats, -1)),
    ]:
        with pytest.raises(kind, match=words):
            call()
    assert not _groups._lent
    alone.close()
    with pytest.raises(ferry.ClosedError):
        alone.barrier()
