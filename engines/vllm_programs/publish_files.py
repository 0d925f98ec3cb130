"""Publishes a model's files as step 1, prints its ticket, and waits to be killed."""

import argparse
import signal
from pathlib import Path

import ferry
from safetensors.torch import load_file

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path)
parser.add_argument("--omit", help="a tensor that is not published")
parser.add_argument("--lose", help="a tensor that is published, and cannot be read")
options = parser.parse_args()

tensors = {
    name: t.clone() for name, t in load_file(options.model / "model.safetensors").items() if name != options.omit
}
agent = ferry.Agent("trainer")
with ferry.weights.Publisher(agent, "policy", tensors).publish(1):
    if options.lose:
        tensors[options.lose].data = tensors[options.lose].clone()
    print("Ticket:", agent.ticket)
    signal.pause()
