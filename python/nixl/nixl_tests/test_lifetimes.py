"""What must outlive a careless or unlucky caller."""

import copy
import os
import pickle
import signal
import threading
import weakref
from typing import Any

import numpy as np
import pytest
from nixl._bindings import nixlBackendError, nixlInvalidParamError, nixlRemoteDisconnectError

from nixl import nixl_agent, nixl_agent_config

from .kit import TIMEOUT, Pair, prepare, python, register, run


@pytest.mark.differs("Tensors")
def test_a_tensors_bytes_are_kept_when_it_is_given_others() -> None:
    import torch

    agent, tensor = nixl_agent("agent"), torch.ones(8)
    registered, alive = agent.register_memory(tensor), weakref.ref(tensor.untyped_storage())
    tensor.data = torch.zeros(8)
    assert alive() is not None
    agent.deregister_memory(registered)
    assert alive() is None


@pytest.mark.differs("Tensors")
@pytest.mark.parametrize("by_descs", [False, True])
def test_tensors_live_while_they_are_registered(by_descs: bool) -> None:
    import torch

    agent, tensors = nixl_agent("agent", nixl_agent_config(backends=["UCX", "POSIX"])), [torch.ones(8), torch.ones(8)]
    given, alive = agent.get_reg_descs(tensors) if by_descs else tensors, [weakref.ref(tensor) for tensor in tensors]
    del tensors
    assert all(tensor() is not None for tensor in alive)
    registered = agent.register_memory(given)
    del given
    agent.deregister_memory(registered, ["UCX"])
    agent.deregister_memory(agent.register_memory([registered[0], registered[1]], "DRAM", ["UCX"]), ["UCX"])
    assert all(tensor() is not None for tensor in alive)
    agent.deregister_memory(registered)
    assert [tensor() for tensor in alive] == [None, None]


@pytest.mark.differs("Tensors")
@pytest.mark.parametrize("by_descs", [False, True])
def test_a_tensor_cannot_be_resized_until_it_is_deregistered(by_descs: bool) -> None:
    import torch

    agent, tensor = nixl_agent("agent"), torch.ones(2, 8)
    registered = agent.register_memory(agent.get_reg_descs(list(tensor)) if by_descs else tensor)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="not resizable"):
            tensor.untyped_storage().resize_(0)
        agent.deregister_memory(registered)
        assert tensor.untyped_storage().resizable()
        agent.register_memory(registered)


@pytest.mark.differs("Tensors", run_on_nixl=False)
@pytest.mark.parametrize("fate", ["freed", "resized", "replaced", "moved"])
def test_descriptors_are_refused_once_their_tensor_has_left_them(fate: str) -> None:
    import torch

    agent, tensor = nixl_agent("agent"), torch.ones(1024)
    descs = agent.get_reg_descs(tensor)
    if fate == "freed":
        agent.deregister_memory(agent.register_memory(descs))
        del tensor
    elif fate == "resized":
        tensor.untyped_storage().resize_(0)
    elif fate == "replaced":
        tensor.data = torch.zeros(1024)
    else:
        tensor.share_memory_()
    with pytest.raises(nixlInvalidParamError, match="freed, resized or moved"):
        agent.register_memory(descs)


@pytest.mark.differs("Tensors", run_on_nixl=False)
@pytest.mark.parametrize("through_view", [False, True])
@pytest.mark.parametrize("move", ["share_memory_", "set_"])
def test_a_peer_cannot_read_what_a_tensor_has_left(move: str, through_view: bool, pair: Pair) -> None:
    import torch

    tensor = torch.ones(200)
    registered = pair.owner.register_memory([tensor, torch.empty(0)])
    view = pair.owner.register_memory(tensor[:100] if through_view else tensor[100:])
    pair.agent.add_remote_agent(pair.owner.get_agent_metadata())
    pair.owner.deregister_memory(view)
    run(pair.agent, handle := prepare(pair.agent, "READ", pair.here, (tensor.data_ptr(), 400, 0), "owner"))
    assert pair.here.tobytes() == np.ones(100, np.float32).tobytes()
    getattr(tensor, move)()
    with pytest.raises(nixlRemoteDisconnectError, match="given other memory"):
        run(pair.agent, handle)
    pair.owner.deregister_memory(registered)


@pytest.mark.differs("Tensors", run_on_nixl=False)
def test_metadata_has_a_tensor_that_has_moved_and_comes_back(pair: Pair) -> None:
    import torch

    tensor = torch.ones(100)
    registered, first = pair.owner.register_memory(tensor), tensor.data
    tensor.data = torch.zeros(100)
    pair.agent.add_remote_agent(pair.owner.get_agent_metadata())
    handle = prepare(pair.agent, "READ", pair.here, registered[0][:3], "owner")
    with pytest.raises(nixlRemoteDisconnectError, match="given other memory"):
        run(pair.agent, handle)
    tensor.data = first
    run(pair.agent, handle)
    assert pair.here.tobytes() == np.ones(100, np.float32).tobytes()


@pytest.mark.differs("Tensors")
def test_memory_that_a_tensor_has_left_can_be_registered_through_another() -> None:
    import torch

    agent, weight = nixl_agent("agent"), torch.ones(8)
    register(agent, got := np.zeros(8, np.float32))
    registered, first = agent.register_memory(weight), weight.data
    handle = prepare(agent, "READ", got, registered[0][:3], "agent")
    weight.data = torch.zeros(8)
    with pytest.raises(nixlBackendError, match="given other memory"):
        run(agent, handle)
    agent.register_memory(first)
    run(agent, handle)
    assert got.all()


@pytest.mark.differs("Tensors")
def test_a_tensor_can_be_swapped_only_once_it_is_deregistered() -> None:
    import torch

    agent, tensor = nixl_agent("agent"), torch.ones(8)
    registered = agent.register_memory(tensor)
    with pytest.raises(RuntimeError, match="Cannot swap"):
        torch.utils.swap_tensors(tensor, torch.zeros(8))
    agent.deregister_memory(registered)
    torch.utils.swap_tensors(tensor, torch.zeros(8))


@pytest.mark.differs("Tensors", run_on_nixl=False)
def test_fsdp2_trains_after_its_parameters_have_been_registered(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    output = python("""
        import nixl, torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        agent, model = nixl.nixl_agent("agent"), torch.nn.Linear(8, 8)
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (1,)))
        try:
            agent.register_memory(model.weight)
        except TypeError as error:
            print(error)
        for _ in range(2):
            model.unshard()
            storage = model.weight.untyped_storage()
            agent.deregister_memory(agent.register_memory(model.weight))
            model.reshard()
            print(storage.nbytes())
            model(torch.ones(1, 8)).sum().backward()
        dist.destroy_process_group()
    """)
    assert output.endswith("its to_local() returns\n0\n0\n")


@pytest.mark.differs("Tensors", run_on_nixl=False)
def test_a_registration_that_fails_keeps_no_new_tensor() -> None:
    import torch

    agent, old, new = nixl_agent("agent"), torch.ones(8), torch.ones(8)
    agent.register_memory(old)
    descs = agent.get_reg_descs([old, new])
    descs.addDesc((4096, 8, 0, ""))
    with pytest.raises(nixlBackendError, match="descriptor 2"):
        agent.register_memory(descs)
    assert [tensor.untyped_storage().resizable() for tensor in (old, new)] == [False, True]


@pytest.mark.differs("Tensors", run_on_nixl=False)
def test_a_tensors_destructor_may_wait_for_a_thread_that_registers() -> None:
    import torch

    agent, tensor, stuck = nixl_agent("agent"), torch.ones(8), []

    def destructor() -> None:
        thread = threading.Thread(target=agent.register_memory, args=[torch.ones(8)])
        thread.start()
        thread.join(TIMEOUT)
        stuck.append(thread.is_alive())

    registered = agent.register_memory(tensor)
    weakref.finalize(tensor, destructor)
    del tensor
    agent.deregister_memory(registered)
    assert stuck == [False]


@pytest.mark.internals
@pytest.mark.parametrize("call", ["nixl_register", "nixl_deregister"])
def test_ctrl_c_frees_no_tensor_that_is_registered(call: str, monkeypatch: pytest.MonkeyPatch) -> None:
    import torch

    from ferry import _native

    register = _native.nixl_register

    def interrupted(*arguments: Any) -> None:
        if call == "nixl_register":
            register(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(_native, call, interrupted)
    agent, tensor = nixl_agent("agent"), torch.ones(8)
    alive = weakref.ref(tensor)
    with pytest.raises(KeyboardInterrupt):
        agent.deregister_memory(agent.register_memory(tensor))
    del tensor
    assert alive() is not None


@pytest.mark.differs("Bad input", run_on_nixl=False)
def test_a_handle_has_no_copy_that_could_release_it() -> None:
    agent, pool = nixl_agent("agent"), np.zeros((2, 8), np.uint8)
    register(agent, pool)
    handle = prepare(agent, "READ", pool[0], pool[1], "agent")
    for duplicate in (copy.copy, pickle.dumps):
        with pytest.raises(TypeError, match="one process"):
            duplicate(handle)
    run(agent, handle)


@pytest.mark.internals
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # about threads and fork
def test_a_child_forked_during_a_poll_gets_an_error() -> None:
    import ferry

    agent = nixl_agent("agent")
    with agent._notifs_lock:
        if (child := os.fork()) == 0:
            try:
                signal.alarm(int(TIMEOUT))
                agent.update_notifs()
            except ferry.ForkError:
                os._exit(0)
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.internals
def test_handles_that_outlive_the_modules_are_dropped_quietly() -> None:
    output = python("""
        import nixl, numpy, os, sys
        os.dup2(1, 2)
        agent, pool = nixl.nixl_agent("agent"), numpy.zeros(8, numpy.uint8)
        descs = agent.register_memory([(pool.ctypes.data, 8, 0, "")], "DRAM").trim()
        handles = agent.prep_xfer_dlist("", descs), agent.initialize_xfer("READ", descs, descs, "agent")
        os.kept = handles, list(sys.modules.values())  # Python clears the modules from the latest to the earliest
        print("exiting")
    """)
    assert output.endswith("exiting\n")


def test_an_agent_works_in_an_atexit_hook_that_is_older_than_it() -> None:
    output = python("""
        import atexit, os
        atexit.register(lambda: (print("late", bool(agent.get_agent_metadata())), os._exit(0)))
        import nixl
        agent = nixl.nixl_agent("agent")
    """)
    assert output.endswith("late True\n")
