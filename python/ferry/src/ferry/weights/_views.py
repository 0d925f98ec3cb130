"""Finds where the elements of arrays and tensors lie, whatever their strides, and registers that memory."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _errors, _memory
from .._memory import Memory
from .._tensors import StorageRef

# The kinds of NumPy's and CuPy's type strings.
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


@dataclass(frozen=True)
class View:
    """Elements in memory, as in a tensor."""

    memory: Memory
    dtype: str
    itemsize: int
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    def narrow(self, dim: int, start: int, length: int) -> "View":
        address = self.address + start * self.strides[dim] * self.itemsize
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        return View(self.memory, self.dtype, self.itemsize, address, shape, self.strides)

    def row(self, index: int) -> "View":
        address = self.address + index * self.strides[0] * self.itemsize
        return View(self.memory, self.dtype, self.itemsize, address, self.shape[1:], self.strides[1:])


def view_of(value: Any) -> View:
    if _memory.is_from("torch", "Tensor", value):
        return _of_tensor(value)
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        if interface.get("mask") is not None:
            raise _errors.InvalidError("ferry: an array with a mask is not supported")
        address, read_only = interface["data"]
        memory = Memory(address, 0, not read_only, value, on_gpu=True, stream=interface.get("stream"))
        return _of_interface(interface, memory, getattr(getattr(value, "dtype", None), "name", None))
    if _memory.is_from("numpy", "ndarray", value):
        if not value.dtype.isnative:
            raise _errors.InvalidError("ferry: the array is not in this machine's byte order")
        interface = value.__array_interface__
        memory = _memory.of_host(value, interface["data"][0], value.nbytes, value.flags.writeable)
        return _of_interface(interface | {"typestr": f"|V{value.itemsize}"}, memory, value.dtype.name)
    raise TypeError(f"ferry: {type(value).__name__} is not an array or a tensor")


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Counts the elements from the first to the last."""
    return 0 if 0 in shape else 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def _of_tensor(tensor: Any) -> View:
    """Takes all of the storage, so that the views of one are in one region."""
    _memory.check_dense(tensor)
    if tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
        raise _errors.InvalidError("ferry: the bytes of a conjugated, negated or quantized view are not its values")
    shape, strides, itemsize = tuple(tensor.shape), tuple(tensor.stride()), tensor.element_size()
    memory = Memory(0, 0, True, None)
    if span := _span(shape, strides):
        storage, on_gpu = tensor.untyped_storage(), tensor.device.type == "cuda"
        _memory.check_storage(tensor, storage, span * itemsize)
        ref, device = StorageRef(tensor), tensor.device if on_gpu else None
        memory = Memory(storage.data_ptr(), storage.nbytes(), True, ref, on_gpu, None, device, ref.conditions)
    return View(memory, str(tensor.dtype).removeprefix("torch."), itemsize, tensor.data_ptr(), shape, strides)


def _of_interface(interface: Any, memory: Memory, dtype: str | None) -> View:
    kind, itemsize = interface["typestr"][1], int(re.sub(r"\D", "", interface["typestr"]))
    dtype = dtype or ("bool" if kind == "b" else f"{_KINDS.get(kind, kind)}{8 * itemsize}")
    shape, steps = tuple(interface["shape"]), interface.get("strides")
    strides, following = [0] * len(shape), 1
    for dim in reversed(range(len(shape))):
        strides[dim] = following
        if steps is not None and shape[dim] > 1:
            if steps[dim] < 0 or steps[dim] % itemsize:
                raise _errors.InvalidError(f"ferry: the strides {tuple(steps)} are negative, or not whole elements")
            strides[dim] = steps[dim] // itemsize
        following *= shape[dim]
    memory = dataclasses.replace(memory, size=_span(shape, strides) * itemsize)
    return View(memory, dtype, itemsize, memory.address, shape, tuple(strides))


def merge(memories: Iterable[Memory]) -> list[tuple[Memory, list[Memory]]]:
    """Joins those that overlap, since ties and clashes are found only within one region."""
    groups: list[list[Memory]] = []
    ends: list[int] = []
    for memory in sorted(memories, key=lambda memory: (memory.on_gpu, memory.address)):
        if not groups or memory.on_gpu != groups[-1][0].on_gpu or memory.address >= ends[-1]:
            groups.append([])
            ends.append(0)
        groups[-1].append(memory)
        ends[-1] = max(ends[-1], memory.address + memory.size)
    return [(_joined(group, end), group) for group, end in zip(groups, ends, strict=True)]


def _joined(group: list[Memory], end: int) -> Memory:
    return dataclasses.replace(
        group[0],
        size=end - group[0].address,
        writable=all(memory.writable for memory in group),
        owner=group,
    )
