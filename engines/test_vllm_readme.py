"""The README's commands for two vLLM servers, as they are written."""

import json
import re
from pathlib import Path

import pytest

from harness import FERRY_IN_USE, Environment, wait_until
from harness.environments import prepared
from vllm_servers import CPU, metric, tokens

CHECKOUT = Path(__file__).parents[1]
PREFILL, DECODER = 8100, 8200


@pytest.mark.plain
@pytest.mark.parametrize("connector", [pytest.param("FerryConnector", marks=pytest.mark.ferry_only), "NixlConnector"])
def test_two_servers_answer_as_one_does(host, tmp_path, pytestconfig, connector):
    section = (CHECKOUT / "README.md").read_text().partition("\n## vLLM on Ferry\n")[2]
    commands = re.search(r"```sh\n(.*?)```", section, re.S)[1]
    prompt = re.search(r'ask\.py "(.*)"', commands)[1]
    (tmp_path / "python").symlink_to(CHECKOUT / "python")
    assert commands.count("FerryConnector") == 2
    in_use = re.compile(r"Ferry \S+ shares the KV blocks of each request")
    if connector == "NixlConnector":  # as the guide has it
        commands, in_use = (
            commands.replace("FerryConnector", connector).replace("ferry-xfer", "ferry-nixl"),
            FERRY_IN_USE,
        )
    if pytestconfig.option.nixl:
        commands = re.sub(r"^(pip|grep) .*", "", commands, flags=re.M)
    else:
        (tmp_path / "dist").symlink_to(prepared("wheels"))

    variables = Environment("vllm", tmp_path / "venv").variables | CPU | {"VLLM_CPU_KVCACHE_SPACE": 1}
    logs = [host.start(name, ["tail", "-F", "-n+1", f"{name}.log"], cwd=tmp_path) for name in ("prefill", "decoder")]
    shell = host.start("readme", ["bash", "-ec", commands], variables, cwd=tmp_path)

    def ended():
        for log in logs:
            assert "Traceback" not in log.log, f"the {log.name} server has failed"
        return not shell.running

    wait_until("the commands have ended", ended, timeout=900)
    assert shell.wait() == 0
    assert len(in_use.findall(shell.log)) == (0 if pytestconfig.option.nixl else 2)

    # Without kv_transfer_params a server computes everything itself.
    body = {"prompt": prompt, "temperature": 0, "max_tokens": 16, "return_token_ids": True}
    alone = host.json(PREFILL, "/v1/completions", body)
    assert "Biscuit" in alone["choices"][0]["text"]
    assert json.loads(re.search(r"^Tokens: (.*)", shell.log, re.M)[1]) == tokens(alone)
    assert metric(host, PREFILL, "external_prefix_cache_hits_total") == 0
    assert metric(host, DECODER, "external_prefix_cache_hits_total") == alone["usage"]["prompt_tokens"]
    assert metric(host, DECODER, "nixl_bytes_transferred_sum") > 0
    assert metric(host, DECODER, "nixl_num_failed_transfers_total") == 0
