"""Is packing_vllm.py with a Llama that writes some parameters itself, as gpt-oss does those of its experts."""

import runpy
from pathlib import Path

from vllm.model_executor.models.llama import LlamaForCausalLM

load_weights = LlamaForCausalLM.load_weights


def load_some_directly(model, weights):
    def others():
        for name, weight in weights:
            if name.endswith("o_proj.weight"):
                model.get_parameter(name).data.copy_(weight)
            else:
                yield name, weight

    return load_weights(model, others())


LlamaForCausalLM.load_weights = load_some_directly
runpy.run_path(str(Path(__file__).with_name("packing_vllm.py")))
