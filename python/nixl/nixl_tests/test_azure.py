"""The back end AZURE_BLOB, on the Azurite that .ci/azurite starts."""

import os

import numpy as np
import pytest
from nixl._api import nixl_agent, nixl_agent_config
from nixl._bindings import nixlBackendError

from .kit import run

pytestmark = pytest.mark.differs("Plugins", run_on_nixl=False)


@pytest.fixture
def account() -> str:
    if "FERRY_TEST_AZURE" not in os.environ:
        (pytest.fail if os.environ.get("FERRY_TEST_NO_SKIP") else pytest.skip)("run the tests under .ci/azurite")
    return os.environ["FERRY_TEST_AZURE"]


@pytest.mark.parametrize("source", ["parameters", "variables"])
def test_memory_goes_to_a_blob_and_back(account: str, source: str, monkeypatch: pytest.MonkeyPatch) -> None:
    agent, params = nixl_agent("agent", nixl_agent_config(backends=[])), {}
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", account if source == "variables" else "overridden")
    monkeypatch.setenv("AZURE_STORAGE_CONTAINER_NAME", "scratch" if source == "variables" else "overridden")
    if source == "parameters":
        params = {"connection_string": account, "container_name": "scratch"}
    agent.create_backend("AZURE_BLOB", params)

    name, memory = f"{os.getpid()}/{source}", np.arange(100, dtype=np.uint8)
    local = agent.register_memory([(memory.ctypes.data, 100, 0, "")], "DRAM").trim()
    blob = agent.register_memory([(0, 100, 7, name)], "OBJ").trim()
    for operation in ("WRITE", "READ"):
        run(agent, agent.initialize_xfer(operation, local, blob, agent.name))
        assert memory.tolist() == list(range(100))
        memory[:] = 0
    found = agent.query_memory([(0, 0, 0, name), (0, 0, 0, name + "-absent")], "AZURE_BLOB", "OBJ")
    assert found == [{"size": "100"}, None]


def test_a_container_must_be_named(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("AZURE_STORAGE_CONTAINER_NAME", raising=False)
    with pytest.raises(nixlBackendError, match="AZURE_STORAGE_CONTAINER_NAME"):
        nixl_agent("agent", nixl_agent_config(backends=[])).create_backend("AZURE_BLOB")
