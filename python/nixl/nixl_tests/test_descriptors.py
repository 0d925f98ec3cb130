"""The forms of descriptors, and what is made of them."""

import pickle
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from nixl._bindings import (
    DRAM_SEG,
    FILE_SEG,
    nixlMismatchError,
    nixlRegDList,
    nixlXferDList,
)

from nixl import nixl_agent

from .kit import ON_NIXL, noise, register, run


@pytest.fixture
def agent() -> Any:
    return nixl_agent("agent")


def test_tuples_and_arrays_give_the_same_lists(agent: Any) -> None:
    tuples = [(1 << 63, 2, 3), (4, 5, 6)]
    want, array = agent.get_xfer_descs(tuples, "DRAM"), np.array(tuples, np.uint64)
    assert (want.getType(), want.descCount(), rows_of(want)) == (DRAM_SEG, 2, tuples)
    lists = [agent.get_xfer_descs(form, "cpu") for form in (array, array.view(np.int64), want)]
    lists.append(agent.get_reg_descs(array, "DRAM").trim())
    lists.append(agent.get_reg_descs([(*desc, "text") for desc in tuples], "DRAM").trim())
    array[:] = 0  # none of them is a view
    assert all(descs == want for descs in lists)
    assert want != agent.get_xfer_descs(tuples, "VRAM")


def rows_of(descs: Any) -> list[Any]:
    return [descs[i] for i in range(descs.descCount())]


def test_a_list_can_be_edited() -> None:
    descs = nixlRegDList(FILE_SEG, init_size=1)
    for n in range(1, 5):
        descs.addDesc((n, 10, 7, f"path {n}"))
    descs[2] = (9, 9, 9, b"")
    descs.remDesc(1)
    assert rows_of(descs) == [(0, 0, 0, b""), (9, 9, 9, b""), (3, 10, 7, b"path 3"), (4, 10, 7, b"path 4")]
    assert descs.index((4, 10, 7, "path 4")) == descs.index((4, 10, 7, "")) == 3
    descs.clear()
    assert descs.isEmpty()
    assert descs  # engines take that for success


LISTS = nixlXferDList(DRAM_SEG, [(1, 2, 3)]), nixlRegDList(FILE_SEG, [(1, 2, 3, ""), (4, 5, 6, b"\0\xff")])


def test_lists_are_serialised_and_pickled(agent: Any) -> None:
    for descs in LISTS:
        assert agent.deserialize_descs(agent.get_serialized_descs(descs)) == descs == pickle.loads(pickle.dumps(descs))


@pytest.mark.differs("Serialised descriptors")
def test_deserialising_runs_no_code_and_refuses_damage(agent: Any, tmp_path: Path) -> None:
    for descs in LISTS:
        blob = agent.get_serialized_descs(descs)
        for damaged in [blob + b"x", *(blob[:n] for n in range(len(blob)))]:
            with pytest.raises(nixlMismatchError):
                agent.deserialize_descs(damaged)

    class Touch:
        def __reduce__(self) -> Any:
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(nixlMismatchError, match="do not come from this version of Ferry"):
        agent.deserialize_descs(pickle.dumps(Touch()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.internals
def test_preparing_an_array_makes_no_copy_of_it(agent: Any) -> None:
    pool, copy = np.arange(1 << 20, dtype=np.uint64), np.zeros(2, np.uint64)
    agent.register_memory([(array.ctypes.data, array.nbytes, 0, "") for array in (pool, copy)], "DRAM")
    rows = np.zeros((len(pool), 3), np.uint64)
    rows[:, 0], rows[:, 1] = pool.ctypes.data + 8 * pool, 8
    tracemalloc.start()
    words = agent.prep_xfer_dlist("agent", rows, "DRAM")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(rows)
    rows[:] = 0
    local = agent.prep_xfer_dlist("", [(copy.ctypes.data + at, 8, 0) for at in (0, 8)], "DRAM")
    run(agent, agent.make_prepped_xfer("READ", local, [0, 1], words, np.array([1_000_000, 7], np.int32)))
    assert copy.tolist() == [1_000_000, 7]


@pytest.mark.parametrize("operation", ["READ", "WRITE"])
def test_strided_rows_are_numbered_as_the_descriptors_that_they_stand_for(operation: str, agent: Any) -> None:
    pools, flat = [noise(seed, 50, 3, 8) for seed in range(3)], noise(9, 110, 8)
    register(agent, flat, *pools)
    parts = [pools[0][:, 1], pools[2][5:6, 0], pools[1].reshape(-1, 8)[:9], pools[0][:, 2]]
    rows = np.array([(part.ctypes.data, 8, 0, part.strides[0], len(part)) for part in parts])
    strided = agent.prep_xfer_dlist("agent", rows, "DRAM")
    local = agent.prep_xfer_dlist("NIXL_INIT_AGENT", np.array([(flat.ctypes.data, 8, 0, 8, 110)]), "DRAM")
    rows[:] = 0
    order = np.random.default_rng(1).permutation(110)
    want = np.concatenate(parts)[order] if operation == "READ" else flat.copy()
    run(agent, agent.make_prepped_xfer(operation, local, np.arange(110), strided, order))
    assert np.array_equal(flat, want)
    assert np.array_equal(np.concatenate(parts)[order], want)
    assert np.array_equal(pools[0][:, 0], noise(0, 50, 3, 8)[:, 0])


def test_strided_rows_are_not_expanded(agent: Any) -> None:
    """A list of 2^40 descriptors fits only if it stays compressed. NIXL's indices have 32 bits, so it gets fewer."""
    pool, got = noise(1, 1 << 24), np.zeros(2, np.uint8)
    register(agent, pool, got)
    rows = np.tile([pool.ctypes.data, 1, 0, 1, len(pool)], (1 << (6 if ON_NIXL else 16), 1))
    remote = agent.prep_xfer_dlist("agent", rows, "DRAM")
    local = agent.prep_xfer_dlist("", np.array([(got.ctypes.data, 1, 0, 1, 2)]), "DRAM")
    run(agent, agent.make_prepped_xfer("READ", local, [0, 1], remote, [len(rows) * len(pool) - 1, len(pool) + 5]))
    assert got.tolist() == [pool[-1], pool[5]]


def test_tensors_are_descriptors(agent: Any) -> None:
    import torch

    sources, target = [torch.full((8, 8), float(n)) for n in (1, 2)], torch.zeros(2, 8, 8)
    agent.register_memory(sources)
    agent.register_memory(target)
    assert agent.get_xfer_descs(target.transpose(0, 1)) is None
    run(
        agent, agent.initialize_xfer("READ", agent.get_xfer_descs(list(target)), agent.get_xfer_descs(sources), "agent")
    )
    assert target.sum(dim=(1, 2)).tolist() == [64, 128]
