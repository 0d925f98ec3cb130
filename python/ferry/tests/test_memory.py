import array
import errno
import gc
import mmap
import weakref

import pytest

import ferry


def fill(agent, region):
    wanted = bytes(range(1, region.size + 1))
    agent.copy(region.all(), agent.register(wanted).all())
    return wanted


@pytest.mark.parametrize(
    "buffer", [bytearray(8), bytearray(), array.array("d", [0, 0]), mmap.mmap(-1, 9), memoryview(bytearray(9))[2:5]]
)
def test_any_buffer_is_a_region(agent, buffer):
    region = agent.register(buffer)
    assert fill(agent, region) == bytes(buffer) == bytes(region.view())


def test_arrays_and_tensors_are_regions(agent, np, torch):
    for values in (np.zeros((3, 4), "f2")[1:], np.zeros(2, "datetime64[s]"), np.zeros(()), np.zeros((0, 3))):
        assert fill(agent, agent.register(values)) == values.tobytes()
    whole = torch.zeros(3, 4, dtype=torch.bfloat16)
    wanted = fill(agent, agent.register(torch.nn.Parameter(whole[1])))
    assert bytes(whole.view(torch.uint8).flatten()) == bytes(8) + wanted + bytes(8)
    assert agent.register(torch.zeros(0)).size == 0


def test_read_only_memory_is_only_a_source(agent, np):
    for constant in (b"constant", mmap.mmap(-1, 8, access=mmap.ACCESS_READ), np.frombuffer(b"constant")):
        region = agent.register(constant)
        assert region.view().readonly
        with pytest.raises(ferry.DeniedError):
            fill(agent, region)
        with pytest.raises(ferry.DeniedError):
            agent.share(region.all(), ferry.WRITE)


def test_what_is_not_plain_bytes_is_refused(agent, np, torch):
    for strided in (memoryview(bytearray(8))[::2], np.zeros((2, 3)).T, torch.zeros(2, 3).T, torch.zeros(1).expand(9)):
        with pytest.raises(ferry.InvalidError, match="not contiguous"):
            agent.register(strided)
    for objects in (np.array([None]), memoryview(np.array([None]))):
        with pytest.raises(TypeError, match="Python objects"):
            agent.register(objects)
    with pytest.raises(TypeError, match="str is not a buffer"):
        agent.register("text")
    with pytest.raises(ferry.InvalidError, match="not on meta"):
        agent.register(torch.zeros(1, device="meta"))


@pytest.mark.parametrize("ending", ["close", "close the agent", "collect"])
def test_a_buffer_cannot_be_resized_until_its_region_ends(agent, ending):
    buffer = bytearray(8)
    region = agent.register(buffer)
    with pytest.raises(BufferError):
        buffer.clear()
    if ending == "collect":
        del region
    else:
        (region if ending == "close" else agent).close()
    buffer.clear()


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[1:].view("u1"), memoryview])
def test_an_array_cannot_be_resized_until_its_region_ends(agent, np, view):
    values = np.zeros(4)
    with agent.register(view(values)), pytest.raises(ValueError, match="cannot resize"):
        values.resize(1 << 20, refcheck=False)
    values.resize(1 << 20)


def test_the_buffer_behind_an_array_stays_in_place(agent, np):
    mapping, buffer = mmap.mmap(-1, 8), bytearray(8)
    with agent.register(np.ndarray(1, buffer=mapping)), agent.register(memoryview(np.ndarray(1, buffer=buffer))):
        for free in (mapping.close, lambda: mapping.resize(1 << 20), buffer.clear):
            with pytest.raises(BufferError):
                free()
    mapping.close()
    buffer.clear()


def test_a_share_keeps_its_memory_until_it_is_collected(agent, other, peer):
    buffer = array.array("b", b"kept")
    alive = weakref.ref(buffer)
    share = other.share(ferry.concat([other.register(buffer).blocks(2)[1:]]), ferry.READ)
    del buffer
    gc.collect()
    local, remote = agent.alloc(2), peer.open(share.name)
    agent.copy(local.all(), remote.all())
    assert local.view() == b"pt"
    del share
    assert alive() is None
    with pytest.raises(ferry.RevokedError):
        agent.copy(local.all(), remote.all())


def test_a_view_outlives_its_region_and_agent():
    agent = ferry.Agent("brief")
    region = agent.alloc(1 << 20)
    tail = region.view()[-4:]
    agent.close()
    with pytest.raises(ferry.ClosedError):
        region.view()
    del agent, region
    gc.collect()
    tail[1] = 7
    assert tail == b"\0\7\0\0"


def test_an_agent_that_is_collected_closes(other):
    agent = ferry.Agent("brief")
    peer = other.connect(agent.ticket)
    del agent
    assert peer.wait_closed(30)


def test_a_truncated_mapping_fails_its_copy_on_either_side(agent, other, peer, tmp_path):
    with (tmp_path / "mapped").open("w+b") as file:
        file.truncate(1 << 20)
        theirs, local = other.register(mmap.mmap(file.fileno(), 0)), agent.alloc(1 << 20)
        file.truncate(8192)
    with other.share(theirs.all(), ferry.READ) as share, pytest.raises(ferry.Error, match="region of 1048576 bytes"):
        agent.copy(local.all(), peer.open(share.name).all())
    with pytest.raises(OSError, match="has faulted") as raised:
        other.copy(theirs.all(), other.alloc(1 << 20).all())
    assert raised.value.errno == errno.EFAULT


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_tensor_of_a_read_only_mapping_is_only_a_source(agent, np, torch, tmp_path):
    (tmp_path / "weights").write_bytes(bytes(1 << 20))
    region = agent.register(torch.from_numpy(np.memmap(tmp_path / "weights", mode="r")))
    with pytest.raises(ferry.DeniedError):
        agent.share(region.all(), ferry.WRITE)
