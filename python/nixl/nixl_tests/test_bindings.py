"""nixlAgent, the layer below nixl_agent."""

from datetime import timedelta

import numpy as np
import pytest

import nixl
from nixl import _utils, nixl_agent, nixl_agent_config

from .kit import eventually, noise, prepare, register, row, run


def test_a_configuration_has_defaults_and_takes_them_in_order():
    names = ["useProgThread", "useListenThread", "listenPort", "syncMode", "pthrDelay", "lthrDelay", "captureTelemetry"]
    default, given = (
        nixl.nixlAgentConfig(),
        nixl.nixlAgentConfig(True, True, 7, nixl.NIXL_THREAD_SYNC_RW, 1, 8, 9, True),
    )
    assert [getattr(default, name) for name in names] == [False, False, 8888, nixl.NIXL_THREAD_SYNC_NONE, 0, 1e5, False]
    assert [getattr(given, name) for name in names] == [True, True, 7, nixl.NIXL_THREAD_SYNC_RW, 8, 9, True]
    assert default.etcdWatchTimeout == timedelta(seconds=5)


def test_every_form_of_list_is_prepared_and_read_with_integers_for_handles():
    agent, owner = (nixl.nixlAgent(name, nixl.nixlAgentConfig(True)) for name in ("agent", "owner"))
    here, there = np.zeros((3, 100), np.uint8), noise(1, 3, 100)
    ucx = agent.createBackend("UCX", {})
    owner.createBackend("UCX", {})
    for each, array in ((agent, here), (owner, there)):
        assert each.registerMem(nixl.nixlRegDList(nixl.DRAM_SEG, [(*row(array), "")])) == nixl.NIXL_SUCCESS
    assert agent.loadRemoteMD(owner.getLocalMD()) == b"owner"

    local = agent.prepXferDlist(nixl.nixlXferDList(nixl.DRAM_SEG, [*map(row, here)]), [ucx])
    plain, strided = nixl.nixlXferDList(nixl.DRAM_SEG, [*map(row, there)]), np.array([[*row(there[0]), 100, 3]])
    remotes = [
        agent.prepXferDlist("owner", plain),
        agent.prepXferDlist("owner", nixl.DRAM_SEG, strided, backend=[ucx]),
        agent.prepXferDlist(agent_name="owner", mem_type=nixl.DRAM_SEG, descs=strided),
    ]
    for i, remote in enumerate(remotes):
        request = agent.makeXferReq(nixl.NIXL_READ, local, [i], remote, [i], f"read\0{i}")
        assert [type(handle) for handle in (ucx, local, remote, request)] == [int] * 4
        assert agent.postXferReq(request) in (nixl.NIXL_IN_PROG, nixl.NIXL_SUCCESS)
        eventually(lambda request=request: agent.getXferStatus(request) == nixl.NIXL_SUCCESS)
        assert agent.queryXferBackend(request) == ucx
        assert agent.releaseXferReq(request) == agent.releasedDlistH(remote) == nixl.NIXL_SUCCESS
    assert np.array_equal(here, there)

    maps = [{"agent": [b"earlier"]}]
    eventually(lambda: maps.append(owner.getNotifs(maps[-1])) or len(maps[-1]["agent"]) == 4)
    assert (maps[0], maps[-1]) == (
        {"agent": [b"earlier"]},
        {"agent": [b"earlier", b"read\x000", b"read\x001", b"read\x002"]},
    )


def test_an_agent_uses_the_lower_one_that_it_is_given(tmp_path):
    """SGLang's HiCache does this."""
    agent, config = nixl_agent("agent", nixl_agent_config(backends=[])), nixl.nixlAgentConfig()
    config.captureTelemetry = True
    agent.agent = nixl.nixlAgent("agent", config)
    assert "POSIX" in agent.agent.getAvailPlugins()
    agent.create_backend("POSIX")
    content = noise(1, 4096)
    register(agent, content)
    with open(tmp_path / "page", "wb") as file:
        agent.register_memory([(0, 4096, file.fileno(), "")], "FILE")
        run(agent, handle := prepare(agent, "WRITE", content, (0, 4096, file.fileno()), "agent", "FILE"))
    assert (tmp_path / "page").read_bytes() == content.tobytes()
    assert agent.get_xfer_telemetry(handle).totalBytes == 4096


def test_raw_buffers_are_filled_and_compared():
    first, second = _utils.malloc_passthru(4096), _utils.malloc_passthru(4096)
    for buffer in (first, second):
        assert buffer % 4096 == 0
        _utils.ba_buf(buffer, 4096)
    _utils.verify_transfer(first, second, 4096)
    for buffer in (first, second):
        _utils.free_passthru(buffer)


@pytest.mark.differs("Bad input", run_on_nixl=False)
def test_raw_buffers_that_differ_raise():
    first, second = noise(1, 100), noise(2, 100)
    with pytest.raises(AssertionError):
        _utils.verify_transfer(first.ctypes.data, second.ctypes.data, 100)
