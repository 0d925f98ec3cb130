"""Trainers update vLLM servers, and new servers start from running ones."""

import json
import re
import shutil
from pathlib import Path

import pytest

from harness import MODEL, wait_until
from vllm_pairs import tiny_model
from vllm_servers import CPU, PROGRAMS, fork_server, tokens

pytestmark = pytest.mark.ferry_only

EXAMPLES = Path(__file__).parents[1] / "python/examples/vllm"
VARIABLES = {"VLLM_SERVER_DEV_MODE": 1, "VLLM_HOST_IP": "127.0.0.1", "FERRY_SECRET": "the secret of the tests' servers"}
UPDATABLE = "--weight-transfer-config", '{"backend": "ferry"}'
SEED_PORT = 7100


def flags(port):
    return [
        *("--host", "127.0.0.1", "--port", port, "--enforce-eager", "--dtype", "float32", "--max-model-len", 512),
        *("--max-num-seqs", 4, "--kv-cache-memory-bytes", 100 << 20, "--disable-uvicorn-access-log"),
    ]


class Server:
    def __init__(self, vllm, host, port, model, *more, program="vllm"):
        self.host, self.port = host, port
        command = [program, "serve", model, *flags(port), *more]
        self.process = fork_server(vllm).start(host, f"vllm-{port}", command, VARIABLES)

    def ready(self):
        self.host.await_http(self.process, self.port)
        return self

    def post(self, path, **body):
        return self.host.request(self.port, path, body)

    def answers(self, questions):
        return [tokens(self.host.json(self.port, "/v1/completions", question.request())) for question in questions]

    def update(self, ticket=None):
        if ticket:
            self.host.json(self.port, "/init_weight_transfer_engine", {"init_info": {"seeds": ticket}})
        for path in "/pause", "/start_weight_update", "/update_weights", "/finish_weight_update", "/resume":
            self.host.json(self.port, path, {"update_info": {"step": 1}})

    def logged(self, pattern):
        return [tuple(map(int, numbers)) for numbers in re.findall(pattern, self.process.log)]

    @property
    def placed(self):
        """Each rank's bytes that are read in place, and through host memory."""
        return self.logged(r"Ferry reads (\d+) bytes of 'policy' in place, and (\d+)")


@pytest.fixture(scope="module")
def vllm(environment):
    return environment("vllm")


def without_weights(model, directory):
    return shutil.copytree(model, directory / "without-weights", ignore=shutil.ignore_patterns("*.safetensors"))


def test_the_examples_train_a_server_and_start_another_from_it(vllm, host, tmp_path):
    def answer(port):
        body = {"prompt": "The ferry to the island", "max_tokens": 12, "temperature": 0, "return_token_ids": True}
        choice = host.json(port, "/v1/completions", body | {"logprobs": 0})["choices"][0]
        return choice["token_ids"], choice["logprobs"]["token_logprobs"]

    first, trained = Server(vllm, host, 8000, MODEL, *UPDATABLE).ready(), tmp_path / "trained"
    before = answer(8000)
    torchrun = ["torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    trainer = [EXAMPLES / "train.py", MODEL, "http://127.0.0.1:8000", "--port", SEED_PORT, "--save", trained]
    log = host.run("trainer", [*torchrun, *trainer], vllm.variables, timeout=900)
    assert re.findall(r"Step (\d): sent [1-9]\d+ bytes to 1 ranks", log) == ["1", "2", "3"]
    assert host.json(8000, "/weight_info") == {"weight_version": "3"}
    assert first.placed == [(134_515_008 * 4, 0)]

    # The trainer has gone, and the second server's directory has no weights.
    tokenizer = "--tokenizer", MODEL
    replica = [EXAMPLES / "replica.sh", f"127.0.0.1:{SEED_PORT}", without_weights(trained, tmp_path), *tokenizer]
    second = host.start("replica", [*replica, *flags(8200)], vllm.variables | CPU | VARIABLES)
    Server(vllm, host, 8100, trained, *tokenizer).ready()
    host.await_http(second, 8200)
    assert answer(8000) == answer(8100) == answer(8200)
    assert answer(8000)[0] != before[0]


def publish(vllm, host, model, *faults):
    """Returns the ticket of a trainer that has the model's weights."""
    trainer = fork_server(vllm).start(host, "trainer", [PROGRAMS / "publish_files.py", model, *faults])
    return wait_until("it has published", lambda: re.search(r"Ticket: (\S+)", trainer.log), trainer)[1]


def tiny(vllm, host, port, model, *more, **options):
    # On a CPU the rotary kernel is wrong for MLA, and Mamba fails with prefix caching.
    kernels = "--compilation-config", json.dumps({"custom_ops": ["all", "-rotary_embedding"]})
    own = "--skip-tokenizer-init", "--block-size", 32, "--no-enable-prefix-caching", *kernels
    return Server(vllm, host, port, model, *own, *more, **options)


def size_of(model):
    with open(model / "model.safetensors", "rb") as file:
        return Path(file.name).stat().st_size - 8 - int.from_bytes(file.read(8), "little")


@pytest.mark.parametrize(("kind", "tp"), [("gqa", 2), ("tied", 1), ("mla", 2), ("mamba", 2)])
@pytest.mark.parametrize("packing", [False, True], ids=["plain", "packed"])
def test_an_update_gives_the_answers_of_transformers(vllm, host, kind, tp, packing):
    model, questions = tiny_model(vllm, kind, 4)
    program = PROGRAMS / "packing_vllm.py" if packing else "vllm"
    more = *UPDATABLE, "--load-format", "dummy", "--tensor-parallel-size", tp
    server, right = tiny(vllm, host, 8000, model, *more, program=program), [question.answer for question in questions]
    ticket = publish(vllm, host, model)
    assert server.ready().answers(questions) != right
    server.update(ticket)
    assert server.answers(questions) == right

    assert len(server.placed) == tp
    for in_place, staged in server.placed:
        assert in_place + staged == size_of(model) if tp == 1 else in_place + staged < 0.65 * size_of(model)
        assert staged > in_place if packing else staged < in_place / 100

    # What vLLM overwrites is fetched again, although the version has not changed.
    host.json(8000, "/weight_checker", {"action": "reset"})
    server.update()
    assert server.answers(questions) == right


def test_servers_start_from_one_that_has_read_the_files(vllm, host, tmp_path):
    model, questions = tiny_model(vllm, "gqa", 4)
    empty, right = without_weights(model, tmp_path), [question.answer for question in questions]

    def load(port, directory, tp, /, **options):
        more = "--load-format", "ferry", "--model-loader-extra-config", json.dumps(options), "-tp", tp
        return tiny(vllm, host, port, directory, *more, program=PROGRAMS / "packing_vllm.py").ready()

    running = load(8000, model, 2, port=SEED_PORT)
    assert running.answers(questions) == right
    for i, tp in (1, 2), (2, 1):  # each starts from the last, which is then killed
        later = load(8000 + 100 * i, empty, tp, seeds=f"127.0.0.1:{SEED_PORT + i - 1}", port=SEED_PORT + i)
        running.process.kill()
        running = later
        assert later.answers(questions) == right
        assert later.logged(r"fetched step (\d+): \d+ bytes, of which (\d+) from the publisher") == [(0, 0)] * tp


def test_another_dtype_is_converted_as_by_a_fresh_load(vllm, host):
    model, questions = tiny_model(vllm, "tied", 4)
    updated = tiny(vllm, host, 8000, model, *UPDATABLE, "--dtype", "bfloat16", "--load-format", "dummy")
    fresh = tiny(vllm, host, 8100, model, "--dtype", "bfloat16")
    updated.ready().update(publish(vllm, host, model))
    assert updated.answers(questions) == fresh.ready().answers(questions)
    assert updated.placed == [(0, size_of(model))]


def test_experts_are_loaded_but_not_updated_where_they_are_repacked(vllm, host):
    model, questions = tiny_model(vllm, "experts", 4)
    server = tiny(vllm, host, 8000, model, *UPDATABLE, "--load-format", "ferry", "-tp", 2).ready()
    assert server.answers(questions) == [question.answer for question in questions]
    assert [sum(sizes) < 0.65 * size_of(model) for sizes in server.placed] == [True, True]
    status, text = server.post("/init_weight_transfer_engine", init_info={"seeds": publish(vllm, host, model)})
    assert (status, "repacks model.layers.0" in text) == (500, True)


def test_what_does_not_fit_is_refused_and_the_server_goes_on(vllm, host):
    model, questions = tiny_model(vllm, "gqa", 4)
    server = tiny(vllm, host, 8000, model, *UPDATABLE, "-tp", 2).ready()
    for info, cause in (
        ({"seeds": publish(vllm, host, model, "--omit", "model.norm.weight")}, "goes to the model's model.norm.weight"),
        ({"seeds": publish(vllm, host, model, "--omit", "model.layers.1.self_attn.k_proj.weight")}, "only a part of"),
        ({"seeds": publish(vllm, host, tiny_model(vllm, "mla", 4)[0])}, "cannot load model.layers.0.self_attn.kv_a"),
        ({}, "seeds must give"),
        ({"seed": "x"}, "no option 'seed'"),
    ):
        status, text = server.post("/init_weight_transfer_engine", init_info=info)
        assert status != 200
        assert cause in text
    server.update(publish(vllm, host, model))
    assert server.answers(questions) == [question.answer for question in questions]

    # vLLM's own refusal leaves the second rank's replies one call behind. A failure is reported even then.
    assert server.post("/finish_weight_update")[0] != 200
    server.post("/start_weight_update")
    server.post("/finish_weight_update")
    assert "no option 'seed'" in server.post("/init_weight_transfer_engine", init_info={"seed": "x"})[1]


def test_a_missing_expert_is_refused(vllm, host):
    model = tiny_model(vllm, "experts", 1)[0]
    seeds = publish(vllm, host, model, "--omit", "model.layers.1.block_sparse_moe.experts.2.w3.weight")
    more = "--load-format", "ferry", "--model-loader-extra-config", json.dumps({"seeds": seeds})
    process = tiny(vllm, host, 8000, model, *more).process
    wait_until("it has traced the model", lambda: re.search("Ferry reads|fills only a part", process.log), process)
    assert re.search(r"fills only a part of the model's model\.layers\.1\.\S*w13_weight", process.log)


def test_a_model_that_writes_past_its_loaders_is_not_updated(vllm, host):
    model = tiny_model(vllm, "gqa", 1)[0]
    server = tiny(vllm, host, 8000, model, *UPDATABLE, "--load-format", "dummy", program=PROGRAMS / "direct_vllm.py")
    seeds = publish(vllm, host, model)
    status, text = server.ready().post("/init_weight_transfer_engine", init_info={"seeds": seeds})
    assert (status, "writes model.layers.0.self_attn.o_proj.weight without" in text) == (500, True)


def test_a_server_is_torn_if_one_stage_fails_and_an_update_mends_it(vllm, host):
    model, questions = tiny_model(vllm, "gqa", 4)
    pipeline = "-pp", 2, "--worker-cls", "warmed_up.Worker"
    server = tiny(vllm, host, 8000, model, *UPDATABLE, "--load-format", "dummy", *pipeline)
    broken, whole = publish(vllm, host, model, "--lose", "lm_head.weight"), publish(vllm, host, model)
    with pytest.raises(AssertionError, match="this server's model is torn"):
        server.ready().update(broken)

    # Another trainer does not mend it by being there.
    host.json(8000, "/init_weight_transfer_engine", {"init_info": {"seeds": whole}})
    host.json(8000, "/start_weight_update", {})
    assert "model is torn" in server.post("/update_weights", update_info={"step": -1})[1]
    server.update(whole)
    assert server.answers(questions) == [question.answer for question in questions]
    assert sum(map(sum, server.placed[-2:])) == size_of(model)
