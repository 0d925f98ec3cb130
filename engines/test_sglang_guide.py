"""The commands of SGLang's guide, which use its default transport, and what the guide says of Mooncake's store."""

import json
import re
import shlex

import pytest

from harness import FERRY_IN_USE, Environment, commands_in, wait_until
from harness.environments import prepared
from sglang_servers import DISAGGREGATION_FLAGS, FLAGS, PROGRAMS, cpu_variables


def test_the_decoder_answers_from_the_prefill_servers_kv(host, tmp_path, pytestconfig):
    image = Environment("sglang", tmp_path / "venv", "Mooncake")
    launcher = shlex.join([str(PROGRAMS / "sglang_cpu.py"), *FLAGS, *DISAGGREGATION_FLAGS])
    commands = commands_in("sglang.md").replace("-m sglang.launch_server", launcher)
    if pytestconfig.option.nixl:
        image.install_mooncake()
        commands = re.sub(r"^(pip|grep) .*", "", commands, flags=re.M)
    else:
        (tmp_path / "dist").symlink_to(prepared("wheels"))

    logs = [host.start(name, ["tail", "-F", "-n+1", f"{name}.log"], cwd=tmp_path) for name in ("prefill", "decode")]
    shell = host.start("guide", ["bash", "-ec", commands], image.variables | cpu_variables(host), cwd=tmp_path)

    def ended():
        for log in logs:
            assert "hit an exception" not in log.log, f"the {log.name} server has failed"
        return not shell.running

    wait_until("the commands have ended", ended, timeout=900)
    assert shell.wait() == 0
    assert FERRY_IN_USE.findall(shell.log) == ([] if pytestconfig.option.nixl else ["Mooncake"] * 2)
    # The decoder never computes a prompt, and the prefill server gives it only the name's first token.
    assert json.loads(re.search(r'{"text".*', shell.log)[0])["text"].startswith(" Biscuit")


@pytest.mark.ferry_only
def test_hicache_on_mooncakes_store_fails_with_the_cause(environment, host):
    store = "from sglang.srt.mem_cache.storage.mooncake_store.mooncake_store import MooncakeStore; MooncakeStore()"
    process = host.start("store", [environment("sglang", "Mooncake").python, "-c", store])
    assert process.wait() == 1
    assert "ImportError: mooncake.store is not provided" in process.log
