"""A prefill server and a decoder of a tiny model with random weights, on which a request takes milliseconds."""

import contextlib
import functools
import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import one_host, wait_until
from vllm_servers import BLOCK_TOKENS, FAILURES, PROGRAMS, Server, fork_server, hosts_for, tokens

NIXL = "NixlConnector", "NixlPushConnector"
FERRY = [pytest.param(name, marks=pytest.mark.ferry_only) for name in ("FerryConnector", "FerryPushConnector")]
KINDS = "gqa", "mla", "sliding", "hybrid", "mamba"
MAX_TOKENS = 1024


@dataclass(frozen=True)
class Question:
    prompt: list[int]
    answer: list[int]

    def request(self):
        return {
            "prompt": self.prompt,
            "max_tokens": len(self.answer),
            "temperature": 0,
            "return_token_ids": True,
            "request_id": uuid.uuid4().hex,  # a router gives the same one to both servers
        }


def for_prefill(request):
    return request | {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}


def in_advance(request, known):
    """Makes the decoder's request as a router for push does, from what it knows of the prefill server."""
    server = {key: known[key] for key in ("remote_engine_id", "remote_host", "remote_port", "tp_size")}
    parameters = server | {"do_remote_prefill": True, "remote_request_id": request["request_id"]}
    return request | {"kv_transfer_params": parameters}


@functools.cache
def tiny_model(environment, kind, questions):
    """Returns the directory of one of make_model.py's kinds, and questions for it."""
    directory = Path(os.environ["TMPDIR"], f"{kind}-{uuid.uuid4().hex}")
    with one_host() as host:
        maker = fork_server(environment).start(host, kind, [PROGRAMS / "make_model.py", kind, directory, questions])
        assert maker.wait() == 0, f"the model {kind} could not be made"
    return directory, [Question(**entry) for entry in json.loads((directory / "questions.json").read_text())]


class Pair:
    """The two servers. An option that is a pair has the prefill server's value and then the decoder's."""

    def __init__(
        self,
        environment,
        hosts,
        connector,
        *,
        kind="gqa",
        questions=100,
        policy="fail",
        lease=30,
        blocks=128,
        tp=(1, 1),
        pp=(1, 1),
        block_tokens=(BLOCK_TOKENS, BLOCK_TOKENS),
        prefix_caching=(False, False),
        flags=(),
        decoder_connector=None,
        extra=(),
        variables=(),
    ):
        model, made = tiny_model(environment, kind, questions)

        def server(side, name, role):
            transfer = {
                "kv_connector": (connector, decoder_connector or connector)[side],
                "kv_role": role,
                "kv_load_failure_policy": policy,
                "kv_connector_extra_config": {"kv_lease_duration": lease} | dict(extra),
            }
            own = [
                *("--skip-tokenizer-init", "--max-model-len", MAX_TOKENS, "--max-num-seqs", 8),
                *("--num-gpu-blocks-override", blocks + 1),  # vLLM keeps one for itself
                *("--tensor-parallel-size", tp[side], "--pipeline-parallel-size", pp[side]),
                *("--block-size", block_tokens[side]),
                # With vLLM's rotary kernel for a CPU, MLA answers wrongly even on one server.
                *("--compilation-config", json.dumps({"custom_ops": ["all", "-rotary_embedding"]})),
            ]
            options = {"model": model, "flags": [*own, *flags], "prefix_caching": prefix_caching[side], "forked": True}
            return Server(name, environment, hosts[side], 8100 + 100 * side, transfer, variables=variables, **options)

        self.kind, self.pushes = kind, "Push" in connector
        self.servers = self.prefill, self.decoder = (
            server(0, "prefill", "kv_producer"),
            server(1, "decoder", "kv_consumer"),
        )
        self.initiator = self.prefill if self.pushes else self.decoder
        # No pair is asked a question twice, so that what is left in the decoder's blocks cannot answer.
        self.questions = iter(made)

    def prefilled(self, question, **fields):
        """Has the prefill server compute a prompt, and returns the request for the decoder."""
        request = question.request() | fields
        return request | {"kv_transfer_params": self.prefill.complete(for_prefill(request))["kv_transfer_params"]}

    def ask(self, question):
        return tokens(self.decoder.complete(self.prefilled(question)))

    def attempt(self, request):
        """Returns the decoder's tokens, or None if it reports that it could not load the blocks."""
        status, text = self.decoder.host.request(self.decoder.port, "/v1/completions", request, timeout=120)
        assert status in (200, 500), text
        assert self.decoder.host.request(self.decoder.port, "/health")[0] == 200, "the decoder's engine has died"
        return tokens(json.loads(text)) if status == 200 else None

    def loaded(self):
        """Counts the tokens that the decoder has taken from the prefill server."""
        return self.decoder.metric("prompt_tokens_by_source_total", 'source="external_kv_transfer"')

    def check_requests(self, count):
        """Sends requests at once, and checks their answers and that the decoder was given each whole prompt."""
        questions = [next(self.questions) for _ in range(count)]
        failures, loaded = self.failures(), self.loaded()
        with ThreadPoolExecutor(count) as clients:
            assert list(clients.map(self.ask, questions)) == [question.answer for question in questions]
        # Mamba's state cannot be wound back, so the prefill server leaves the last token to the decoder.
        loaded += sum(len(question.prompt) - (self.kind == "mamba") for question in questions)
        wait_until(f"the decoder has loaded {loaded} tokens", lambda: self.loaded() == loaded, self.decoder.process)
        self.await_free_blocks()
        assert self.failures() == failures

    def errors(self):
        return "\n".join(line for server in self.servers for line in server.process.log.splitlines() if "ERROR" in line)

    def failures(self):
        return {(server.name, name): server.metric(name) for server in self.servers for name in FAILURES}

    def await_free_blocks(self):
        for server in self.servers:
            server.await_metric("kv_cache_usage_perc", 0)


@contextlib.contextmanager
def start_pair(environment, connector, transport="shm", **options):
    with hosts_for(transport) as hosts:
        pair = Pair(environment, hosts, connector, **options)
        for server in pair.servers:
            server.await_ready()
        yield pair
