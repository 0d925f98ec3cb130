"""ferry.weights. What a subscriber should hold is always found by plain slicing."""

import asyncio
import gc
import json
import os
import signal
import struct
import subprocess
import sys
import textwrap
import threading
import weakref
from contextlib import ExitStack

import pytest
from ferry.weights import Box, Experts, Fused, Publisher, Shard, Subscriber, Tensor, describe, load

import ferry

SECRET = {"FERRY_SECRET": "a secret that is long enough for the tests"}


@pytest.fixture
def agents():
    with ExitStack() as made:
        yield lambda name, **options: made.enter_context(ferry.Agent(name, **options))


@pytest.fixture
def start():
    """Starts Python in a new process, whose lines can be read and written."""
    children = []

    def run(source, *arguments):
        command = [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, arguments)]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1))
        return children[-1]

    yield run
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def send(agent, other):
    """Takes one version from one agent to the other."""

    def once(tensors, into, shards=None, published_as=None):
        with (
            Publisher(other, "m", tensors, shards=published_as) as publisher,
            publisher.publish(1),
            Subscriber(agent, "m", into, shards=shards, seeds=other.ticket) as subscriber,
        ):
            return subscriber.update(timeout=30)

    return once


def numbered(np, *shape):
    return np.arange(1, 1 + np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def chunk(array, dim, rank, ranks):
    length = -(-array.shape[dim] // ranks)
    return array.take(range(rank * length, min((rank + 1) * length, array.shape[dim])), dim)


TRAINER = """
    import sys, numpy as np, ferry
    from ferry.weights import Publisher, Shard
    rank, seeds = int(sys.argv[1]), sys.argv[2:]
    agent, rows = ferry.Agent(f"trainer-{rank}"), np.zeros((4 - rank, 11), np.float32)
    tensors = {"a.o_proj.weight": rows, "a.up.weight": rows.copy(), "scale": np.zeros((), np.float64)}
    shards = {"*.weight": Shard(0, rank, 2, size=7)}
    weights = Publisher(agent, "policy", tensors, shards=shards, rank=rank, ranks=2, seeds=seeds)
    print(agent.ticket)
    for step in map(int, sys.stdin):
        rows[:] = step * np.arange(1, 78).reshape(7, 11)[4 * rank : 4 * rank + 4]
        tensors["a.up.weight"][:], tensors["scale"][()] = -rows, step
        with weights.publish(step) as version:
            print(*sorted(version.wait(timeout=60, subscribers=3).updated))
"""


def test_two_ranks_update_three_in_another_sharding(np, agents, start):
    first = start(TRAINER, 0)
    ticket = first.stdout.readline().strip()
    second = start(TRAINER, 1, ticket)
    second.stdout.readline()

    def parts(step, rank):
        whole = step * numbered(np, 7, 11)
        scale = np.array(step, np.float64)
        return {"a.o_proj.weight": chunk(whole, 1, rank, 3), "a.up.weight": chunk(-whole, 0, rank, 3), "scale": scale}

    held, subscribers = [parts(0, rank) for rank in range(3)], []
    for rank, tensors in enumerate(held):
        shards = {"*.o_proj.weight": Shard(1, rank, 3), "*.weight": Shard(-2, rank, 3)}
        subscribers.append(Subscriber(agents(f"s{rank}"), "policy", tensors, shards=shards, seeds=ticket))
    for step in 1, 5:
        for trainer in first, second:
            print(step, file=trainer.stdin)
        for rank, subscriber in enumerate(subscribers):
            update = subscriber.update(timeout=60)
            assert (update.step, subscriber.step) == (step, step)
            assert update.bytes == sum(part.nbytes for part in held[rank].values())
            np.testing.assert_equal(held[rank], parts(step, rank))
        assert [trainer.stdout.readline() for trainer in (first, second)] == ["s0 s1 s2\n"] * 2


MESH = """
    import os, sys, torch, ferry
    import torch.distributed as dist
    from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.placement_types import _StridedShard
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank = next((rank for rank in range(1, 4) if os.fork() == 0), 0)
    dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 4), rank=rank, world_size=4)
    square, pair = DeviceMesh("cpu", [[0, 1], [2, 3]]), DeviceMesh("cpu", [3, 1])
    layouts = [
        (square, [Shard(0), Shard(1)]),
        (square, [Shard(0), Shard(0)]),
        (square, [Replicate(), Shard(1)]),
        (square, [_StridedShard(0, split_factor=2), Shard(0)]),
        (square, [_StridedShard(0, split_factor=3), Replicate()]),
        (pair, [Shard(1)]),
    ]
    wholes = [torch.arange(1.0, 1 + rows * 7).view(rows, 7) for rows in (1, 9, 12)]

    def spread(layouts, factor):
        cases = [(factor * whole, *layout) for layout in layouts for whole in wholes]
        return {str(i): distribute_tensor(*case, src_data_rank=None) for i, case in enumerate(cases)}

    trainer, server = ferry.Agent(f"trainer-{rank}"), ferry.Agent(f"server-{rank}")
    try:
        ferry.weights.Subscriber(server, "m", {"sum": DTensor.from_local(wholes[0], square, [Partial(), Replicate()])})
    except ferry.InvalidError as error:
        refusal = str(error)
    publisher = ferry.weights.Publisher(trainer, "m", spread(layouts, 1))
    held, wanted = spread(layouts[::-1], 0), spread(layouts[::-1], 1)
    subscriber = ferry.weights.Subscriber(server, "m", held, seeds=trainer.ticket)
    if rank == 0:
        print(refusal)
        print(trainer.ticket)
    with publisher.publish(1) as version:
        subscriber.update(timeout=60)
        version.wait(timeout=60, subscribers=5)
    right = torch.tensor(int(all(held[name].to_local().equal(wanted[name].to_local()) for name in held)))
    dist.all_reduce(right)
    if rank == 0:
        print(int(right), "ranks are right")
"""


def test_dtensors_of_any_mesh_and_placement(np, torch, agent, start, tmp_path):
    ranks = start(MESH, tmp_path / "store")
    refusal = ranks.stdout.readline()
    assert "'sum'" in refusal
    assert "Partial" in refusal
    wanted = {str(i): numbered(np, rows, 7) for i, rows in enumerate((1, 9, 12) * 6)}
    held = {name: np.zeros_like(whole) for name, whole in wanted.items()}
    with Subscriber(agent, "m", held, seeds=ranks.stdout.readline().strip()) as subscriber:
        subscriber.update(timeout=60)
        np.testing.assert_equal(held, wanted)
        assert ranks.stdout.readline() == "4 ranks are right\n"


def test_fused_and_stacked_tensors(np, send):
    rank, rng = 1, np.random.default_rng(0)
    shapes = {"l.q": (8, 3), "l.k": (4, 3), "l.v": (4, 3), "l.packed": (16, 3)}
    shapes |= {
        f"l.e.{i}.{name}": (3, 6) if name == "down" else (6, 3) for i in range(4) for name in ("gate", "up", "down")
    }
    whole = {name: rng.random(shape) for name, shape in shapes.items()}

    def rows(*names):
        return np.concatenate([chunk(whole[name], 0, rank, 2) for name in names])

    wanted = {
        "l.qkv": rows("l.q", "l.k", "l.v"),
        "l.packed": whole["l.packed"][[4, 5, 6, 7, 10, 11, 14, 15]],
        "l.w13": np.stack([rows(f"l.e.{i}.gate", f"l.e.{i}.up") for i in (3, 1)]),
        "l.w2": np.stack([chunk(whole[f"l.e.{i}.down"], 1, rank, 2) for i in (3, 1)]),
        "corner": whole["l.q"][:2, 1:].copy(),
    }
    shards = {
        "*.qkv": Fused({"*.q": 2, "*.k": 1, "*.v": 1}),
        "*.packed": Shard(0, rank, 2, sections=(8, 4, 4)),
        "*.w13": Experts("*.e.{}.gate_up", [3, 1]),
        "*.w2": Experts("*.e.{}.down", [3, 1]),
        "*.gate_up": Fused({"*.gate": 1, "*.up": 1}),
        "*.down": Shard(1, rank, 2),
        "*": Shard(0, rank, 2),
        "corner": Box((8, 3), (0, 1), name="l.q"),
    }
    held = {name: np.zeros_like(part) for name, part in wanted.items()}
    send(whole, held, shards)
    np.testing.assert_equal(held, wanted)


def test_a_publisher_may_be_fused_and_views_may_have_strides(np, send):
    fused, around = numbered(np, 3, 10), np.zeros((8, 8), np.float32)
    send({"gate_up": fused}, {"up": around[1:6, 2:8:2].T}, published_as={"gate_up": Fused({"gate": 5, "up": 5}, dim=1)})
    assert (fused[:, 5:] == around[1:6, 2:8:2].T).all()
    assert np.count_nonzero(around) == 15


def test_every_dtype_of_torch_and_tied_weights(torch, agent, other, send):
    names = "bool uint8 int16 int64 float16 bfloat16 float64 complex64 float8_e4m3fn float4_e2m1fn_x2"
    bits = {name: torch.randint(2, (3, 8), dtype=torch.uint8) for name in names.split()}
    whole = {name: bits[name].view(getattr(torch, name)) for name in bits} | {"empty": torch.zeros(0, 3)}
    whole["embed"] = whole["head"] = torch.nn.Parameter(torch.rand(100))
    held = {name: torch.zeros_like(bits[name]).view(whole[name].dtype) for name in bits}
    held |= {"empty": torch.zeros(0, 3), "embed": torch.zeros(100)}
    held["head"] = held["embed"].detach()
    assert send(whole, held).bytes == 24 * len(bits) + 400
    assert held["head"].equal(whole["embed"])
    for name in bits:
        assert held[name].view(torch.uint8).equal(bits[name])
    with Publisher(other, "m", whole):
        assert describe(agent, "m", seeds=other.ticket, timeout=30) == {
            name: Tensor(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))
            for name, tensor in whole.items()
        }


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "layout", "error"),
    [
        ("absent", (4, 6), "float32", None, ferry.NotFoundError),
        ("absent", (2, 6), "float32", Shard(0, 0, 2), ferry.NotFoundError),
        ("w", (4, 6), "int32", None, ferry.RangeError),
        ("w", (6, 4), "float32", None, ferry.RangeError),
        ("w", (3, 6), "float32", Shard(0, 0, 2), ferry.RangeError),
        ("w", (2, 6), "float32", Shard(2, 0, 2), ferry.RangeError),
        ("w", (2, 6), "float32", Box((4, 6), (3, 0)), ferry.RangeError),
        ("w", (2, 6), "float32", Box((4, 6), (-1, 0)), ferry.RangeError),
        ("w", (4, 6), "float32", Fused({"a": 2, "b": 1}), ferry.RangeError),
        ("w", (4, 6), "float32", Experts("e{}", [0]), ferry.RangeError),
        ("w", (4, 6), "object", None, ferry.RangeError),
        ("w", (4, 6), ">f4", None, ferry.InvalidError),
    ],
)
def test_a_mismatch_names_the_tensor_before_a_byte_moves(np, send, name, shape, dtype, layout, error):
    held = {"a.fine": np.zeros(3, np.float32), name: np.zeros(shape, dtype)}
    with pytest.raises(error, match=f"['\"]{name}['\"]"):
        send({"a.fine": numbered(np, 3), "w": numbered(np, 4, 6)}, held, layout and {name: layout})
    assert not held["a.fine"].any()


def test_bad_arguments(np, agent):
    fixed = np.frombuffer(b"1234", np.uint8)
    with pytest.raises(ferry.DeniedError, match="'w' is read-only"):
        Subscriber(agent, "m", {"w": fixed})
    with pytest.raises(TypeError, match="'w': list is not an array"):
        Publisher(agent, "m", {"w": [1]})
    with pytest.raises(ferry.InvalidError, match=r"'w'.*negative"):
        Publisher(agent, "m", {"w": fixed[::-1]})
    with pytest.raises(TypeError, match="must be Ferry's Shard"):
        Publisher(agent, "m", {"w": fixed}, shards={"w": 0})
    with pytest.raises(ferry.InvalidError, match="go together"):
        Publisher(agent, "m", {"w": fixed}, rank=1)
    with pytest.raises(ferry.RangeError, match="no rank 2 among 2"):
        Shard(0, 2, 2)
    with Publisher(agent, "m", {"w": fixed}) as publisher, publisher.publish(1) as version:
        with pytest.raises(ferry.ActiveError):
            publisher.publish(2)
        with pytest.raises(ferry.TimeoutError, match="0 of 1 subscribers"):
            version.wait(timeout=0.2)


def test_only_what_has_changed_is_sent_unless_the_tensors_are_invalidated(np, agent, other):
    whole = {name: numbered(np, 100) for name in ("trained", "idle", "x.frozen")}
    held = {name: np.zeros(100, np.float32) for name in whole}
    publisher, subscriber = (
        Publisher(other, "m", whole, frozen="*.frozen"),
        Subscriber(agent, "m", held, seeds=other.ticket),
    )
    with publisher.publish(1):
        assert subscriber.update(timeout=30).bytes == 1200
    whole["trained"] += 1
    with publisher.publish(2) as version:
        assert subscriber.next_step(timeout=30) == 2
        assert held["trained"][0] == 1
        assert subscriber.update(2, timeout=30) == (2, 400, 400, None)
        assert version.wait(timeout=30) == (["here"], {}, 400)
        subscriber.invalidate()
        held["idle"][:] = 0
        assert subscriber.step is None
        assert subscriber.update(timeout=30).step == 2
        held["x.frozen"][:] = 0  # all of a tensor, which is noticed without a word
        assert subscriber.update(2, timeout=30).bytes == 1200
    np.testing.assert_equal(held, whole)


def test_a_server_that_dies_is_named_and_a_late_one_needs_no_trainer(np, agents, start, caplog):
    source = """
        import sys, numpy as np, ferry
        agent = ferry.Agent(sys.argv[1], settings={"FERRY_SECRET": sys.argv[3]})
        weights = ferry.weights.Subscriber(agent, "m", {"w": np.zeros(9, np.float32)}, seeds=sys.argv[2])
        print(agent.address)
        while True:
            weights.update()
    """
    trainer, whole = agents("trainer", settings=SECRET), numbered(np, 9)
    publisher = Publisher(trainer, "m", {"w": whole})
    servers = {name: start(source, name, trainer.address, *SECRET.values()) for name in ("lives", "dies")}
    with publisher.publish(1) as version:
        assert len(version.wait(timeout=60, subscribers=2).updated) == 2
    servers["dies"].kill()
    servers["dies"].wait()
    whole *= 2
    with publisher.publish(2) as version:
        report = version.wait(timeout=60)
    assert (report.updated, list(report.failed)) == (["lives"], ["dies"])
    assert isinstance(report.failed["dies"], ferry.PeerLostError)
    assert "'dies' has not got step 2" in caplog.text
    trainer.close()

    late, seed = np.zeros(9, np.float32), servers["lives"].stdout.readline().strip()
    update = Subscriber(agents("late", settings=SECRET), "m", {"w": late}, seeds=seed).update(timeout=60)
    assert (update.step, update.publisher_bytes, late.tolist()) == (2, 0, whole.tolist())


def test_a_server_that_never_met_the_trainer_leads_to_its_other_ranks(np, agents):
    whole, trainer = numbered(np, 6), agents("trainer")

    def server(name, ranks, seed):
        members, parts = [agents(f"{name}-{rank}") for rank in range(ranks)], np.zeros((ranks, 6 // ranks), np.float32)
        subscribers = []
        for rank, member in enumerate(members):
            if rank:
                member.connect(members[0].ticket)
            shards = {"w": Shard(0, rank, ranks)}
            subscribers.append(Subscriber(member, "m", {"w": parts[rank]}, shards=shards, seeds=seed.ticket))
            subscribers[-1].update(timeout=30)
        assert parts.ravel().tolist() == whole.tolist()
        return members[0], subscribers

    with Publisher(trainer, "m", {"w": whole}) as publisher, publisher.publish(1):
        seed, subscribers = server("first", 1, trainer)
    for name, ranks in ("second", 2), ("third", 3):
        seed, later = server(name, ranks, seed)
        for subscriber in subscribers:
            subscriber.close()
        subscribers = later


@pytest.mark.parametrize("second_copy", [False, True])
def test_a_failed_update_is_torn_only_in_place_and_a_retry_ends_it(torch, agent, other, second_copy):
    whole, held = ({name: torch.full((1 << 16,), value) for name in "ab"} for value in (1, 0))
    publisher = Publisher(other, "m", whole)
    subscriber = Subscriber(agent, "m", held, seeds=other.ticket, second_copy=second_copy)
    with publisher.publish(1):
        subscriber.update(timeout=60)
    for tensor in whole.values():
        tensor.fill_(2)
    with publisher.publish(2):
        kept, whole["b"].data = whole["b"].data, torch.zeros(1)  # which makes reads of it fail
        with pytest.raises(ferry.Error) as failure:
            subscriber.update(timeout=60)
        assert (failure.type is ferry.TornError, subscriber.step) == ((False, 1) if second_copy else (True, None))
        assert not second_copy or all((part == 1).all() for part in held.values())
        whole["b"].data = kept
        assert subscriber.update(timeout=60).step == 2
    assert all((part == 2).all() for part in held.values())


@pytest.mark.parametrize("second_copy", [False, True])
def test_asyncio(np, agent, other, second_copy):
    whole, held = np.zeros(5), np.zeros(2)

    async def train():
        async with Publisher(other, "m", {"w": whole}) as publisher:
            for step in range(3):
                whole[:] = step * np.arange(5)
                async with await publisher.publish_async(step) as version:
                    assert (await version.wait_async()).updated == ["here"]

    async def serve():
        options = {"shards": {"w": Shard(0, 1, 2)}, "seeds": other.ticket, "second_copy": second_copy}
        async with Subscriber(agent, "m", {"w": held}, **options) as subscriber:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(subscriber.update_async(), 0.01)
            trainer, seen = asyncio.create_task(train()), []
            async for update in subscriber.updates():
                seen.append((update.step, *held))
                if update.step == 2:
                    await trainer
                    return seen

    assert asyncio.run(asyncio.wait_for(serve(), 60)) == [(0, 0, 0), (1, 3, 4), (2, 6, 8)]


@pytest.mark.parametrize("order", ["s01", "10s", "s10"])
def test_members_meet_through_a_torch_store_in_any_order(np, torch, agent, agents, order):
    store, held, publishers = torch.distributed.HashStore(), np.zeros(4, np.float32), []
    with pytest.raises(ferry.DeniedError, match="FERRY_SECRET"):
        Subscriber(agent, "m", {"w": held}, store=store)
    for who in order:
        member = agents(who, settings=SECRET)
        if who == "s":
            subscriber = Subscriber(member, "m", {"w": held}, store=store)
        else:
            part, options = chunk(numbered(np, 4), 0, int(who), 2), {"rank": int(who), "ranks": 2, "store": store}
            publishers.append(Publisher(member, "m", {"w": part}, shards={"w": Shard(0, int(who), 2)}, **options))
    with publishers[0].publish(1), publishers[1].publish(1):
        subscriber.update(timeout=30)
    assert held.tolist() == [1, 2, 3, 4]
    assert b"/" not in store.get("ferry/weights/m"), "a ticket is a password"


def test_members_meet_through_etcd_with_no_seeds_or_by_a_name(torch, etcd, agents, monkeypatch):
    monkeypatch.setenv("FERRY_ETCD_ENDPOINTS", etcd)

    def model(columns):
        return torch.nn.ModuleDict({"a": torch.nn.ModuleDict({"o_proj": torch.nn.Linear(columns, 4)})})

    def server(rank, **options):
        shards = {"*.o_proj.weight": Shard(1, rank, 3)}
        return Subscriber(agents(f"s{rank}"), "policy", parts[rank].state_dict(), shards=shards, **options)

    whole, parts = model(8), [model(columns) for columns in (3, 3, 2)]
    early = server(0)
    with Publisher(agents("trainer"), "policy", whole.state_dict()).publish(3) as version:
        servers = early, server(1), server(2, seeds="trainer")
        assert [subscriber.update(timeout=60).step for subscriber in servers] == [3, 3, 3]
        assert sorted(version.wait(timeout=60, subscribers=3).updated) == ["s0", "s1", "s2"]
    assert torch.cat([part.a.o_proj.weight for part in parts], 1).equal(whole.a.o_proj.weight)


@pytest.mark.parametrize("second_copy", [False, True])
def test_updates_go_on_from_a_trainer_that_restarts_at_an_earlier_step(np, agent, other, second_copy):
    held = np.zeros(1)

    async def serve():
        with Subscriber(agent, "m", {"w": held}, seeds=other.ticket, second_copy=second_copy) as subscriber:
            for step in 9, 4:
                with Publisher(other, "m", {"w": np.full(1, float(step))}) as publisher, publisher.publish(step):
                    assert ((await subscriber.update_async()).step, *held) == (step, step)

    asyncio.run(asyncio.wait_for(serve(), 60))


def test_safetensors_files_are_published_or_loaded(np, agent, send, tmp_path):
    whole, file = numbered(np, 4, 5), tmp_path / "model.safetensors"
    header = json.dumps({"w": {"dtype": "F32", "shape": [4, 5], "data_offsets": [0, 80]}}).encode()
    file.write_bytes(struct.pack("<Q", len(header)) + header + whole.tobytes())
    sent, loaded, shards = np.zeros((4, 2), np.float32), np.zeros((4, 2), np.float32), {"w": Shard(1, 1, 2)}
    send(tmp_path, {"w": sent}, shards)
    load(agent, str(file), {"w": loaded}, shards=shards)
    assert sent.tolist() == loaded.tolist() == whole[:, 3:].tolist()
    file.write_bytes(b"This is no model, but a page that says why it could not be fetched.")
    with pytest.raises(ferry.RangeError, match=r"model\.safetensors"):
        load(agent, file, {"w": loaded})


@pytest.mark.parametrize("end", ["close", "collect"])
@pytest.mark.parametrize("kind", [Publisher, Subscriber])
def test_tensors_are_kept_until_the_end(np, agent, kind, end):
    array = np.zeros(8)
    alive, member = weakref.ref(array), kind(agent, "m", {"w": array})
    del array
    gc.collect()
    assert alive() is not None
    if end == "close":
        member.close()
        with pytest.raises(ferry.ClosedError):
            member.publish(1) if kind is Publisher else member.update()
    else:
        del member
    assert alive() is None
    kind(agent, "m", {}).close()  # the name is free


def test_a_tensor_that_has_been_given_other_memory_is_refused(torch, agent):
    tensor = torch.zeros(8)
    with Publisher(agent, "m", {"w": tensor}) as publisher:
        tensor.data = torch.ones(8)
        with pytest.raises(ferry.RevokedError, match="'w' has been given other memory"):
            publisher.publish(1)


@pytest.mark.parametrize("shards", [None, {"w": Shard(0, 0, 2)}])
def test_ctrl_c_or_closing_ends_an_update(np, agent, shards):
    subscriber = Subscriber(agent, "m", {"w": np.zeros(1)}, shards=shards)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            subscriber.update(timeout=60)
    finally:
        signal.signal(signal.SIGALRM, before)
    threading.Timer(0.1, subscriber.close).start()
    with pytest.raises(ferry.ClosedError):
        subscriber.update(timeout=60)


def test_a_forked_child_is_refused_and_exit_closes_what_is_open(np, program):
    source = """
        import os, sys, numpy as np, ferry
        trainer, held = ferry.Agent("trainer"), np.zeros(3)
        publisher = ferry.weights.Publisher(trainer, "m", {"w": np.ones(3)})
        version = publisher.publish(1)
        subscriber = ferry.weights.Subscriber(ferry.Agent("server"), "m", {"w": held}, seeds=trainer.ticket)
        import warnings; warnings.simplefilter("ignore")
        if os.fork() == 0:
            for call in subscriber.update, version.wait, lambda: publisher.publish(2):
                try:
                    call()
                except ferry.ForkError:
                    print("refused")
            subscriber.close()
            publisher.close()
            sys.exit()
        os.wait()
        print(subscriber.update().step, held.sum())
    """
    assert program(source) == "refused\n" * 3 + "1 3.0\n"


def test_the_example_in_c(cc, root, tmp_path):
    strict, source = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"), root / "cmd/libferry/example/weights.c"
    cc(*strict, "-I", root / "cmd/libferry", "-o", tmp_path / "weights", source, os.environ["FERRY_LIBRARY"])
    assert subprocess.check_output(tmp_path / "weights", text=True, timeout=100) == "server has step 7: 1 2 5 6\n"
