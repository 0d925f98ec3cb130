"""Teaches a model one sentence with FSDP2, and updates running vLLM servers after every step.

VLLM_SERVER_DEV_MODE=1 vllm serve MODEL --weight-transfer-config '{"backend": "ferry"}'
torchrun --nproc-per-node 2 train.py MODEL http://127.0.0.1:8000
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer

import ferry

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model")
parser.add_argument("servers", nargs="+")
parser.add_argument("--text", default="The ferry to the island leaves at half past nine, from the old stone pier.")
parser.add_argument("--steps", type=int, default=3)
parser.add_argument("--port", type=int, help="where each server is to listen for replicas")
parser.add_argument("--save", help="a directory for the last version")
options = parser.parse_args()


def post(path: str, **body: object) -> None:
    """Calls all of the servers at once, so that they can pass the weights on to each other."""

    def call(server: str) -> None:
        try:
            urlopen(
                Request(f"{server}/{path}", json.dumps(body).encode(), {"Content-Type": "application/json"})
            ).close()
        except HTTPError as error:
            raise SystemExit(f"{server}/{path} answered {error.code}: {error.read().decode()}") from None

    if dist.get_rank() == 0:
        with ThreadPoolExecutor(len(options.servers)) as threads:
            list(threads.map(call, options.servers))


dist.init_process_group()
model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
for layer in model.model.layers:
    fully_shard(layer)
fully_shard(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
tokens = AutoTokenizer.from_pretrained(options.model)(options.text, return_tensors="pt").input_ids.to(model.device)

agent = ferry.Agent(f"trainer-{dist.get_rank()}")
weights = ferry.weights.Publisher(agent, "policy", model.state_dict())
post("init_weight_transfer_engine", init_info={"name": "policy", "seeds": agent.ticket, "port": options.port})

for step in range(1, options.steps + 1):
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    with weights.publish(step) as version:
        post("pause?mode=wait")
        post("start_weight_update")
        post("update_weights", update_info={"step": step})
        post("finish_weight_update", weight_version=str(step))
        post("resume")
        report = version.wait(timeout=300)
    if dist.get_rank() == 0:
        print(f"Step {step}: sent {report.publisher_bytes} bytes to {len(report.updated)} ranks")

if options.save:
    whole = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))
    if dist.get_rank() == 0:
        model.save_pretrained(options.save, state_dict=whole)
dist.destroy_process_group()
