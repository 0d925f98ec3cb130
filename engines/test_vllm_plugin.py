"""What Ferry's plug-in does to vLLM's start-up."""

import pytest

pytestmark = pytest.mark.ferry_only

FIND = """
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.plugins import load_general_plugins

load_general_plugins()
for name in "NixlConnector", "FerryConnector":
    print("found", KVConnectorFactory.get_connector_class(KVTransferConfig(name, kv_role="kv_producer")).__name__)
"""


def test_an_untested_vllm_loses_only_ferrys_connectors(environment, host, tmp_path):
    (tmp_path / "vllm-0.34.1.dist-info").mkdir()
    (tmp_path / "vllm-0.34.1.dist-info/METADATA").write_text("Name: vllm\nVersion: 0.34.1+cpu\n")
    variables = {"PYTHONPATH": tmp_path, "VLLM_TARGET_DEVICE": "cpu"}
    program = host.start("find", [environment("vllm").python, "-c", FIND], variables)
    assert program.wait() == 1
    assert "found NixlPullConnector" in program.log
    assert "has been tested on vLLM 0.33.0, and this is 0.34.1; install that release, or use Nixl" in program.log
