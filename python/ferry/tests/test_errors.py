"""Errors as a Python program meets them."""

import asyncio
import copy
import errno
import os
import pickle
import re
import socket
import subprocess
import sys
import traceback

import pytest

import ferry


def caught(kind, attempt):
    with pytest.raises(kind) as raised:
        attempt()
    return raised.value


def test_opening_a_file_fails_as_the_built_in_open_does(agent, tmp_path):
    (tmp_path / "plain").touch()
    (tmp_path / "loop").symlink_to("loop")
    for path, kind in [
        (tmp_path / "missing", ferry.NotFoundError),
        (tmp_path / os.fsdecode(b"not \xff UTF-8"), ferry.NotFoundError),
        (tmp_path, ferry.Error),
        (tmp_path / "plain" / "below", ferry.Error),
        (tmp_path / "loop", ferry.Error),
        (tmp_path / ("long" * 1200), ferry.Error),
        ("/proc/sys/vm/drop_caches", ferry.DeniedError),  # which not even root may read
    ]:
        theirs = caught(OSError, lambda path=path: open(path))  # noqa: SIM115
        ours = caught(type(theirs), lambda path=path: agent.open_file(path))
        assert isinstance(ours, kind)
        assert (ours.errno, ours.strerror, ours.filename) == (theirs.errno, theirs.strerror, theirs.filename)
        assert traceback.format_exception_only(ours)[0].startswith(f"{type(theirs).__name__}: open file ")


def test_every_wait_for_a_copy_gives_the_errno_and_the_file(program, tmp_path):
    output = program(f"""
        import asyncio, errno, os, resource, ferry
        agent = ferry.Agent("a")
        os.chdir({str(tmp_path)!r})
        small, large = agent.open_file("small", size=8, create=True), agent.open_file("large", size=9000, create=True)
        dst = small.all() + large.range(8192, 8)
        request = agent.prepare(dst, src := agent.alloc(16).all())
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        for wait in (
            lambda: agent.copy(dst, src),
            lambda: asyncio.run(agent.copy_async(dst, src)),
            lambda: request.start().poll(None),
            lambda: asyncio.run(request.start().poll_async(None)),
        ):
            try:
                wait()
            except OSError as error:
                print(isinstance(error, ferry.Error), errno.errorcode[error.errno], error.filename)
    """)
    assert output == "True EFBIG large\n" * 4


def test_other_system_calls_give_their_errno_too(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = {"FERRY_LISTEN": f"127.0.0.1:{taken.getsockname()[1]}"}
        error = caught(ferry.Error, lambda: ferry.Agent("a", settings=settings))
    assert (error.errno, error.filename) == (errno.EADDRINUSE, None)
    error = caught(FileNotFoundError, lambda: ferry.Agent("a", settings={"FERRY_SOCKET_DIR": str(tmp_path / "a/b")}))
    assert error.filename == str(tmp_path / "a/b")
    settings = {"FERRY_ETCD_ENDPOINTS": "127.0.0.1:1", "FERRY_ETCD_CA_FILE": str(tmp_path / "missing")}
    assert isinstance(caught(ferry.InvalidError, lambda: ferry.Agent("a", settings=settings)), FileNotFoundError)


def test_an_error_without_a_system_call_is_no_oserror(agent, peer, tmp_path):
    caught(FileNotFoundError, lambda: agent.open_file(tmp_path / "missing"))
    assert type(caught(ferry.Error, lambda: peer.open("missing"))) is ferry.NotFoundError


def test_an_oserror_can_go_to_another_process(agent, tmp_path):
    error = caught(OSError, lambda: agent.open_file(tmp_path / "missing"))
    for clone in (pickle.loads(pickle.dumps(error)), copy.copy(error)):
        assert (type(clone), clone.errno, clone.filename) == (type(error), errno.ENOENT, error.filename)
        assert str(clone) == str(error)


def test_the_class_of_an_oserror_can_go_too_as_a_dataloaders_worker_sends_it(agent, tmp_path):
    kind = type(caught(OSError, lambda: agent.open_file(tmp_path / "missing")))
    script = "import pickle, sys; raise pickle.load(sys.stdin.buffer)('from a worker')"
    other = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(kind), capture_output=True, timeout=60)
    assert other.stderr.endswith(b"FileNotFoundError: from a worker\n")


def test_a_mask_is_not_taken_for_indices(agent, np, torch):
    region = agent.alloc(3)
    blocks, mask = region.blocks(1), [True, False, True]
    forms = [mask, tuple(mask), np.array(mask), torch.tensor(mask), list(np.array(mask)), list(torch.tensor(mask))]
    for given in [*forms, iter(mask), [2, True], memoryview(b"\1\0\1").cast("?"), np.array([], bool)]:
        assert "where it is true" in str(caught(TypeError, lambda given=given: blocks.pick(given)))
    for given in [*forms, torch.tensor([True])]:
        assert "where it is true" in str(caught(TypeError, lambda given=given: blocks[given]))
    caught(TypeError, lambda: region.ranges([(False, True)]))
    for indices in (np.flatnonzero(mask), torch.tensor(mask).nonzero().flatten(), list(torch.tensor([0, 2]))):
        assert len(blocks.pick(indices)) == 2
    assert len(blocks[np.int32(1)]) == len(blocks[torch.tensor(1)]) == 1


@pytest.mark.filterwarnings("ignore:Please use DTensor")
def test_a_dtensor_is_told_to_use_to_local(agent, torch, monkeypatch):
    from torch.distributed._functional_collectives import AsyncCollectiveTensor
    from torch.distributed._shard import shard_parameter, sharding_spec
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cpu", (1,))
        weights, indices = (distribute_tensor(whole, mesh, [Shard(0)]) for whole in (torch.ones(8), torch.arange(2)))
        for given in (weights, torch.nn.Parameter(weights)):
            assert "to_local()" in str(caught(TypeError, lambda given=given: agent.register(given)))
        assert "to_local()" in str(caught(TypeError, lambda: agent.alloc(2).blocks(1).pick(indices)))
        assert agent.register(weights.to_local()).size == 32

        layer = torch.nn.Linear(2, 2)
        shard_parameter(layer, "weight", sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu"]))
        assert "local_tensor()" in str(caught(TypeError, lambda: agent.register(layer.weight)))
        assert agent.register(layer.weight.local_tensor()).size == 16
        assert "wait()" in str(caught(TypeError, lambda: agent.register(AsyncCollectiveTensor(torch.ones(2)))))
    finally:
        torch.distributed.destroy_process_group()


def test_a_tensor_without_its_memory_is_refused(agent, torch):
    from torch._subclasses import FakeTensorMode

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            raise NotImplementedError(function)

    for wrapper in (torch.Tensor._make_wrapper_subclass(Wrapper, (4,)), FakeTensorMode().from_tensor(torch.ones(4))):
        assert "no memory of its own" in str(caught(TypeError, lambda wrapper=wrapper: agent.register(wrapper)))
    for left in (0, 20):  # FSDP frees a parameter in this way
        tail = torch.ones(8)[4:]
        tail.untyped_storage().resize_(left)
        assert "needs 32 bytes" in str(caught(ferry.InvalidError, lambda tail=tail: agent.register(tail)))
    assert "sparse_coo" in str(caught(ferry.InvalidError, lambda: agent.register(torch.ones(2).to_sparse())))


def test_errors_name_only_what_python_has(agent, other, peer, stuck, tmp_path):
    """The test of cmd/libferry/wording.go reads every message in the source. This one sees some arrive."""
    closed, pieces = agent.alloc(1), agent.alloc(1).all()
    closed.close()
    stuck.cancel()
    other.next_event(30)

    def raise_event():
        raise other.next_event(30).error

    for phrase, attempt in [
        ("peer_timeout is", lambda: ferry.Agent("a", peer_timeout=1e-6)),
        ("FERRY_SOCKET_DIR: ", lambda: ferry.Agent("a", settings={"FERRY_SOCKET_DIR": str(tmp_path / "no" / "such")})),
        ("needs FERRY_SECRET", lambda: agent.connect(other.address)),
        ("READ, WRITE or both", lambda: agent.share(pieces, 0)),
        ("READ, WRITE or both", lambda: agent.share(pieces, (1 << 32) + 1)),
        ("ferry.READ", lambda: agent.share(pieces, "r")),
        ("part_size is 1", lambda: ferry.Bucket("b", part_size=1)),
        ("concurrency is -1", lambda: ferry.Bucket("b", concurrency=-1)),
        ("endpoint must", lambda: ferry.Bucket("b", endpoint="nonsense")),
        ("expected a Bucket", lambda: agent.open_object(closed, "key")),
        ("closed: the region has been closed", closed.all),
        ("timed out", lambda: peer.open("missing", wait=True, timeout=0.01)),
        ("cancelled", stuck.poll),
        ("cancelled", lambda: asyncio.run(stuck.wait_async())),
        ("a copy by peer", raise_event),
    ]:
        text = str(caught((ferry.Error, TypeError), attempt))
        assert phrase in text
        assert not re.search(r"Config\b|Options|Err[A-Z]|context|handle|NULL", text.replace(str(tmp_path), ""))
