"""Is the command vllm, as on a CPU with oneDNN, which the tests' kernels lack.

vLLM then gives each matrix to oneDNN, which keeps a copy of its own, and drops the parameter.
"""

from vllm import _custom_ops as ops
from vllm.entrypoints.cli.main import main

ops._supports_onednn = True
ops.create_onednn_mm = lambda weight, _: weight.detach().contiguous().clone()
ops.onednn_mm = lambda packed, x, bias: x @ packed if bias is None else x @ packed + bias
main()
