"""A region fails once its tensor has other memory, and closing the region restores the tensor."""

import copy
import io
import multiprocessing
import weakref

import pytest

import ferry

COUNT = 9 << 20  # floats. The C library unmaps so large an allocation when it is freed, so a late touch would crash


def send(tensor):
    ours, theirs = multiprocessing.Pipe()
    with ours, theirs:
        ours.send(tensor)
        return theirs.recv()


def read(agent, peer, share):
    with agent.alloc(4) as local:
        agent.copy(local.all(), peer.open(share.name).range(0, 4))
        return local.view().cast("f")[0]


MOVES = {
    "share_memory_": lambda tensor: tensor.share_memory_(),
    "send": send,
    "send a view": lambda tensor: send(tensor[1:]),
    "set_": lambda tensor: tensor.set_(tensor.clone()),
    "empty set_": lambda tensor: tensor.set_(),
    "data": lambda tensor: setattr(tensor, "data", tensor.clone()),
    "offset": lambda tensor: setattr(tensor, "data", tensor[1:]),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_region_whose_tensor_has_moved_fails_and_keeps_its_memory(agent, other, peer, torch, move):
    tensor = torch.ones(COUNT)
    region = other.register(tensor)
    view, share = region.view(), other.share(region.all(), ferry.READ | ferry.WRITE)
    request, remote = other.prepare(other.alloc(4).all(), region.range(0, 4)), peer.open(share.name)
    assert read(agent, peer, share) == 1

    MOVES[move](tensor)
    uses = (
        lambda: read(agent, peer, share),
        lambda: agent.copy(remote.range(0, 4), agent.alloc(4).all()),
        lambda: request.start().wait(),
        lambda: other.share(region.all(), ferry.READ),
        region.view,
    )
    for use in uses:
        with pytest.raises(ferry.RevokedError, match="tensor has been given other memory"):
            use()
    assert view.cast("f")[0] == view.cast("f")[-1] == 1
    del view
    region.close()
    assert tensor.sum() == tensor.numel()


def test_a_region_works_again_once_its_tensor_is_back(agent, other, peer, torch):
    weight = torch.nn.Parameter(torch.ones(4))
    share, first = other.share(other.register(weight).all(), ferry.READ), weight.data
    weight.data = torch.zeros(4)
    weight.data = first
    assert read(agent, peer, share) == 1


def test_an_array_of_a_tensor_keeps_the_tensors_memory(agent, np, torch):
    tensor = torch.ones(COUNT)
    region = agent.register(memoryview(tensor.numpy()[1:]))
    view = region.view()
    tensor.share_memory_()
    assert view.cast("f")[-1] == 1
    with pytest.raises(ferry.RevokedError):
        agent.copy(agent.alloc(4).all(), region.range(0, 4))


@pytest.mark.parametrize("shared", [False, True])
def test_a_registered_storage_refuses_to_be_resized(agent, other, peer, torch, shared):
    tensor = torch.ones(COUNT).share_memory_() if shared else torch.ones(COUNT)
    share = other.share(other.register(tensor).all(), ferry.READ)
    resizes = (
        lambda: tensor.untyped_storage().resize_(0),
        lambda: tensor[:].resize_(COUNT + 1),
        lambda: torch.ones(COUNT + 1, out=tensor[:0]),
    )
    for resize in resizes:
        with pytest.raises(RuntimeError, match="not resizable"):
            resize()
    with pytest.raises(RuntimeError, match="Cannot swap"):
        torch.utils.swap_tensors(tensor, torch.ones(1))
    tensor[0] = 2
    assert read(agent, peer, share) == 2


def test_a_tensor_that_was_shared_first_can_be_sent(agent, other, peer, torch):
    tensor = torch.ones(4).share_memory_()
    with other.register(tensor) as region, other.share(region.all(), ferry.READ) as share:
        send(tensor)[0] = 2
        with pytest.raises(ferry.InvalidError, match="share it before it is registered"):
            tensor.untyped_storage()._share_filename_cpu_()  # as under the sharing strategy file_system
        assert (tensor.is_shared(), read(agent, peer, share)) == (True, 2)
    assert vars(tensor.untyped_storage()) == {}


def test_a_registered_tensor_can_be_saved_and_copied(agent, torch):
    tensor, saved = torch.arange(4), io.BytesIO()
    with agent.register(tensor):
        torch.save(tensor, saved)
        clone = copy.deepcopy(tensor)
    saved.seek(0)
    assert torch.load(saved).tolist() == clone.resize_(5)[:4].tolist() == [0, 1, 2, 3]


def test_the_last_region_or_view_gives_the_storage_back(agent, other, torch):
    tensor = torch.ones(COUNT)
    storage, address = tensor.untyped_storage(), tensor.data_ptr()
    whole, part, again = agent.register(tensor), agent.register(tensor[8:]), other.register(tensor)
    view = part.view()
    for end in (whole.close, part.close, other.close):
        end()
        assert not storage.resizable()
    del view, again
    assert (storage.resizable(), tensor.data_ptr(), tensor.sum()) == (True, address, COUNT)
    assert storage.resize_(0).nbytes() == 0


def test_a_storage_that_could_not_be_resized_still_cannot(agent, torch):
    tensor = torch.frombuffer(bytearray(8), dtype=torch.uint8)
    agent.register(tensor).close()
    assert not tensor.untyped_storage().resizable()


@pytest.mark.parametrize("moved", [False, True])
def test_the_allocation_is_freed_when_nothing_needs_it(agent, np, torch, moved):
    array = np.ones(4)
    tensor, alive = torch.from_numpy(array), weakref.ref(array)
    region = agent.register(tensor)
    if moved:
        tensor.share_memory_()
    del array, tensor
    assert alive() is not None
    region.close()
    assert alive() is None


def test_fsdp2_trains_after_its_parameters_have_been_copied(program, torch, tmp_path):
    output = program(f"""
        import os, torch, ferry
        from torch.distributed.fsdp import fully_shard

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.manual_seed(0)
        model, plain = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
        plain.load_state_dict(model.state_dict())
        child = os.fork()
        torch.distributed.init_process_group("gloo", "file://{tmp_path}/store", rank=int(not child), world_size=2)
        fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
        optimizers = [torch.optim.SGD(m.parameters(), lr=0.125) for m in (model, plain)]
        with ferry.Agent("trainer") as agent:
            for step in range(3):
                model.unshard()
                got = torch.empty(8, 8)
                with agent.register(model.weight) as weight:
                    agent.copy(agent.register(got).all(), weight.all())
                model.reshard()  # which frees the storage
                assert torch.allclose(got, plain.weight), step
                for m, optimizer in zip((model, plain), optimizers):
                    m(torch.ones(1, 8)).square().sum().backward()
                    optimizer.step()
                    optimizer.zero_grad()
        torch.distributed.destroy_process_group()
        if child:
            print(os.wait()[1])
    """)
    assert output == "0\n"
