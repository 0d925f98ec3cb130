"""Files that are registered by their descriptors, which stay their caller's."""

import fcntl
import os
import resource
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from nixl._bindings import nixlBackendError

from nixl import nixl_agent, nixl_agent_config

from .kit import eventually, finish, noise, open_files, prepare, python, register, row, run


@pytest.fixture
def agent() -> nixl_agent:
    return nixl_agent("agent", nixl_agent_config(backends=["POSIX"]))


def create(agent: nixl_agent, path: Path, flags: int = 0) -> tuple[int, Any]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | flags)
    return descriptor, agent.register_memory([(0, 0, descriptor, str(path))], "FILE")


def write(agent: nixl_agent, content: Any, descriptor: int) -> Any:
    return prepare(agent, "WRITE", content, (0, content.nbytes, descriptor), "agent", "FILE")


def open_in(directory: Path) -> list[str]:
    return [target for target in open_files() if target.startswith(str(directory))]


@pytest.mark.parametrize("closed", [False, pytest.param(True, marks=pytest.mark.differs("Files"))])
def test_a_file_is_read_up_to_its_end_and_no_further(closed: bool, agent: nixl_agent, tmp_path: Path) -> None:
    register(agent, got := np.zeros(4096, np.uint8))
    (tmp_path / "short").write_bytes(b"x" * 100)
    with open(tmp_path / "short", "rb") as file:
        descriptor = file.fileno()
        agent.register_memory([(0, 0, descriptor, "")], "FILE")
        if closed:
            file.close()
        run(agent, prepare(agent, "READ", got[:100], (0, 100, descriptor), "agent", "FILE"))
        assert got[:100].tobytes() == b"x" * 100
        with pytest.raises(nixlBackendError):
            run(agent, prepare(agent, "READ", got, (0, 4096, descriptor), "agent", "FILE"))


@pytest.mark.parametrize("flags", [0, os.O_DIRECT], ids=["cached", "direct"])
def test_files_that_are_closed_and_never_deregistered_are_not_kept_open(flags: int, agent: Any, tmp_path: Path) -> None:
    """Some releases of SGLang's HiCache do this. The numbers come round again, and so do the inodes'."""
    memory = noise(1, 41 * 4096)
    register(agent, pages := memory[-memory.ctypes.data % 4096 :][: 40 * 4096].reshape(40, 4096))
    for batch in range(3):
        paths = [tmp_path / f"{batch}-{page}" for page in range(len(pages))]
        descriptors = [create(agent, path, flags)[0] for path in paths]
        there = agent.get_xfer_descs([(0, 4096, descriptor) for descriptor in descriptors], "FILE")
        run(agent, agent.initialize_xfer("WRITE", agent.get_xfer_descs([*map(row, pages)], "DRAM"), there, "agent"))
        for descriptor, path, page in zip(descriptors, paths, pages, strict=True):
            os.close(descriptor)
            assert path.read_bytes() == page.tobytes()
            path.unlink()
        assert open_in(tmp_path) == []


def test_a_registration_takes_no_descriptor(agent: nixl_agent, tmp_path: Path) -> None:
    descriptor, _ = create(agent, tmp_path / "file")
    assert len(open_in(tmp_path)) == 1
    os.close(descriptor)


@pytest.mark.differs("Files")
def test_one_transfer_takes_more_files_than_may_be_open(agent: Any, tmp_path: Path) -> None:
    register(agent, lines := noise(1, 600, 8))
    there = []
    for index in range(len(lines)):
        descriptor = os.open(tmp_path / str(index), os.O_RDWR | os.O_CREAT)
        agent.register_memory([(8 * index, 8, descriptor, "")], "FILE")
        os.close(descriptor)
        there.append((8 * index, 8, descriptor))
    sides = agent.get_xfer_descs([*map(row, lines)], "DRAM"), agent.get_xfer_descs(there, "FILE")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(open_files()) + 400, limits[1]))
    try:
        run(agent, agent.initialize_xfer("WRITE", *sides, "agent"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [(tmp_path / str(index)).read_bytes()[-8:] for index in range(len(lines))] == [*map(bytes, lines)]


def is_locked(path: Path, call: str) -> bool:
    return "locked" in python(f"""
        import fcntl
        try:
            fcntl.{call}(open({str(path)!r}, "r+"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            print("locked")
    """)


@pytest.mark.differs("Files", run_on_nixl=False)
def test_a_lock_outlasts_a_registration_by_path(agent: nixl_agent, tmp_path: Path) -> None:
    with open(path := tmp_path / "file", "wb") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        agent.deregister_memory(agent.register_memory([(0, 100, 1, f"rw:{path}")], "FILE"))
        assert is_locked(path, "lockf")
    eventually(lambda: open_in(tmp_path) == [])


@pytest.mark.parametrize("call", ["lockf", "flock"])
def test_a_lock_lasts_until_its_owner_closes_the_file(call: str, agent: nixl_agent, tmp_path: Path) -> None:
    path, content = tmp_path / "file", noise(1, 100)
    register(agent, content)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT)
    getattr(fcntl, call)(descriptor, fcntl.LOCK_EX)
    for _ in range(10):
        registered = agent.register_memory([(0, 0, descriptor, "")], "FILE")
        run(agent, write(agent, content, descriptor))
        agent.deregister_memory(registered)
    agent.register_memory(registered)
    assert is_locked(path, call)
    assert len(open_in(tmp_path)) <= 3
    os.close(descriptor)
    assert not is_locked(path, call)
    eventually(lambda: open_in(tmp_path) == [])


@pytest.mark.differs("Files")
@pytest.mark.parametrize("deleted", [False, True])
def test_a_number_that_is_reused_never_means_the_wrong_file(deleted: bool, agent: nixl_agent, tmp_path: Path) -> None:
    first, second, content = tmp_path / "first", tmp_path / ("first" if deleted else "second"), noise(1, 100)
    register(agent, content)
    descriptor, _ = create(agent, first)
    for_first = write(agent, content, descriptor)
    with open(os.devnull) as nothing:  # closes the file, and lets no other thread have its number
        os.dup2(nothing.fileno(), descriptor)
    if deleted:  # so the second has its path too, and on ext4 its inode number
        first.unlink()
    with open(second, "wb+") as file:
        os.dup2(file.fileno(), descriptor)
    agent.register_memory([(0, 0, descriptor, "")], "FILE")
    try:
        if deleted:
            with pytest.raises(nixlBackendError, match="has been closed, and its file is no longer"):
                run(agent, for_first)
        else:
            run(agent, for_first)
            assert first.read_bytes() == content.tobytes()
        assert second.read_bytes() == b""
        run(agent, write(agent, content, descriptor))
        assert second.read_bytes() == content.tobytes()
    finally:
        os.close(descriptor)


@pytest.mark.differs("Files", run_on_nixl=False)
def test_a_transfer_in_flight_keeps_to_its_file(agent: nixl_agent, tmp_path: Path) -> None:
    register(agent, content := noise(1, 64 << 20))
    descriptor, _ = create(agent, tmp_path / "first")
    with open(tmp_path / "second", "wb+") as second:
        agent.transfer(handle := write(agent, content, descriptor))
        os.dup2(second.fileno(), descriptor)
        finish(agent, handle)
    os.close(descriptor)
    assert (tmp_path / "first").read_bytes() == content.tobytes()
    assert (tmp_path / "second").read_bytes() == b""
    assert open_in(tmp_path) == []


def test_one_transfer_takes_files_by_path_and_by_descriptor(agent: Any, tmp_path: Path) -> None:
    register(agent, lines := noise(1, 2, 100))
    descriptor, _ = create(agent, tmp_path / "0")
    agent.register_memory([(0, 100, 1 << 20, f"rw,create:{tmp_path}/1")], "FILE")
    there = agent.get_xfer_descs([(0, 100, descriptor), (0, 100, 1 << 20)], "FILE")
    run(agent, agent.initialize_xfer("WRITE", agent.get_xfer_descs([*map(row, lines)], "DRAM"), there, "agent"))
    os.close(descriptor)
    assert [(tmp_path / name).read_bytes() for name in "01"] == [*map(bytes, lines)]
