"""The devices of GUSLI servers, from the drop-in and from ferry, and what HF3FS says."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

from nixl import _bindings as bind
from nixl import nixl_agent, nixl_agent_config

from .kit import noise, prepare, register, run

pytestmark = pytest.mark.differs("Plugins", run_on_nixl=False)


@pytest.fixture
def served(monkeypatch: pytest.MonkeyPatch) -> Iterator[tuple[Path, Path]]:
    """A server's socket, and the file behind it."""
    programs = os.environ.get("FERRY_TEST_GUSLI") or pytest.skip("it needs GUSLI, and FERRY_TEST_GUSLI is not set")
    monkeypatch.setenv("PATH", programs, prepend=os.pathsep)
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        address, file = Path(short, "socket"), Path(short, "device")
        file.write_bytes(bytes(16384))
        with subprocess.Popen(
            ["server", "file", address, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as server:
            assert server.stdout
            assert b"listening\n" in server.stdout
            yield address, file


def test_a_device_of_type_n(served: tuple[Path, Path], tmp_path: Path) -> None:
    address, file = served
    config = tmp_path / "gusli.conf"
    config.write_text(f"# Config file\r\nversion=1\r\n11 N W D {address} sec=0x3 # a server\r\n")
    agent, content, back = nixl_agent("agent", nixl_agent_config(backends=[])), noise(1, 4096), noise(2, 4096)
    agent.create_backend("GUSLI", {"config_file": str(config), "client_name": "a test"})
    register(agent, content)
    register(agent, back)
    both = agent.register_memory([(0, 4096, 11, ""), (8192, 8192, 11, "")], "BLOCK")
    run(agent, prepare(agent, "WRITE", content, (12288, 4096, 11), "agent", "BLOCK"))
    run(agent, prepare(agent, "READ", back, (12288, 4096, 11), "agent", "BLOCK"))
    assert file.read_bytes() == bytes(12288) + content.tobytes()
    assert np.array_equal(back, content)
    with pytest.raises(bind.nixlBackendError, match="holds 16384 bytes"):
        agent.register_memory([(16384, 4096, 11, "")], "BLOCK")
    agent.deregister_memory(both)
    agent.deregister_memory(agent.register_memory([(0, 0, 11, "")], "BLOCK"))


def test_open_gusli(served: tuple[Path, Path]) -> None:
    import ferry  # here, since this file is collected on NIXL too

    address, file = served
    with ferry.Agent("plain") as agent:
        content = agent.register(bytearray(b"x" * 16384))
        with pytest.raises(ferry.Error, match="denied"):
            agent.copy(agent.open_gusli(address, 11).all(), content.all())
        agent.copy(agent.open_gusli(address, 11, write=True).all(), content.all())
    assert file.read_bytes() == b"x" * 16384


def test_a_bad_address_is_refused() -> None:
    import ferry

    agent = nixl_agent("agent", nixl_agent_config(backends=[]))
    agent.create_backend("GUSLI", {"config_file": "# Config file\nversion=1\n11 N W D ./socket hush\n"})
    with pytest.raises(bind.nixlBackendError, match="absolute path") as raised:
        agent.register_memory([(0, 0, 11, "")], "BLOCK")
    assert "hush" not in str(raised.value)
    with ferry.Agent("plain") as other, pytest.raises(ferry.Error, match="absolute path"):
        other.open_gusli("./socket", 11)


def test_hf3fs_warns_that_it_is_posix(monkeypatch: pytest.MonkeyPatch) -> None:
    warnings: list[str] = []
    agent = nixl_agent("agent", nixl_agent_config(backends=[]))
    monkeypatch.setattr("logging.Logger.warning", lambda _, message: warnings.append(message))
    agent.create_backend("HF3FS", {})
    assert warnings == ["HF3FS is the same as POSIX, since Ferry lacks 3FS's user-space I/O"]
