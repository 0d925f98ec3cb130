"""Writes the files beside it with the safetensors library (0.8.0). Byte i of each tensor is (len(name) + i) % 251."""

import json
import math
from pathlib import Path

import torch
from safetensors.torch import save_file

DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64
float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2"""


def tensor(name: str, dtype: torch.dtype, *shape: int) -> dict[str, torch.Tensor]:
    data = (len(name.encode()) + torch.arange(max(1, math.prod(shape)) * dtype.itemsize)) % 251
    return {name: data.to(torch.uint8).view(dtype)[: math.prod(shape)].reshape(shape)}


here = Path(__file__).parent
files = {
    "model-00001-of-00002.safetensors": {k: v for name in DTYPES.split() for k, v in tensor(name, getattr(torch, name), 2, 3).items()},
    "model-00002-of-00002.safetensors": tensor("scalar", torch.int64) | tensor("empty", torch.float16, 0, 3) | tensor('poids "é"\n', torch.uint8, 5),
}
for file, tensors in files.items():
    save_file(tensors, here / file, metadata={"format": "pt"})
index = {"metadata": {"total_size": 0}, "weight_map": {name: file for file, tensors in files.items() for name in tensors}}
(here / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")
