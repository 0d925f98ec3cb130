"""Finds the bytes of buffers, arrays and tensors. It imports neither NumPy nor PyTorch: their users already have."""

import math
import mmap
import re
import sys
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from . import _errors, _native
from ._tensors import Condition, StorageRef, hold

_UNWRAPPERS = {"DTensor": "to_local()", "ShardedTensor": "local_tensor()", "AsyncCollectiveTensor": "wait()"}


@dataclass(frozen=True)
class Memory:
    address: int
    size: int
    writable: bool
    owner: object  # the bytes stay in place while this lives
    on_gpu: bool = False
    stream: int | None = None  # on which they may still be being written
    device: Any = None  # PyTorch's, if this is a tensor on a GPU
    conditions: tuple[Condition, ...] = ()  # which are true while the bytes are still their tensor's

    def view(self) -> memoryview:
        """Returns a view of host memory that keeps the owner."""
        if not hold(self.conditions):
            raise _errors.RevokedError("ferry: the region's tensor has been given other memory; register it again")
        view = _native.view(self.address, self.size, self.owner) if self.size else memoryview(bytearray())
        return view if self.writable else view.toreadonly()


def is_from(module: str, name: str, value: object) -> bool:
    """Is isinstance for a class of a module that may never have been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def allocate(size: int) -> mmap.mmap | bytearray:
    """Returns zeroed memory that belongs to Python, so that no view of it can outlive it."""
    if size < 0:
        raise _errors.RangeError(f"ferry: cannot allocate {size} bytes")
    if size == 0:
        return bytearray()
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError, AttributeError):  # where the system has no huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def locate(value: Any) -> Memory:
    """Returns where the bytes are, and keeps them there until the result has gone."""
    if is_from("torch", "Tensor", value):
        return _of_tensor(value)
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        return _of_cuda_array(value, interface)
    if is_from("numpy", "ndarray", value):
        return _of_array(value)
    try:
        view = memoryview(value)
    except TypeError:
        raise TypeError(f"ferry: {type(value).__name__} is not a buffer, an array or a tensor") from None
    _check(value, view.c_contiguous, has_objects="O" in re.sub(":.*?:", "", view.format))
    return of_host(view, _native.address_of(view), view.nbytes, not view.readonly)


def _check(value: object, contiguous: bool, has_objects: bool = False) -> None:
    if has_objects:
        raise TypeError(f"ferry: the {type(value).__name__} holds Python objects, which cannot be copied as bytes")
    if not contiguous:
        raise _errors.InvalidError(
            f"ferry: the {type(value).__name__} is not contiguous in C order; "
            "register what it is a view of, and choose the pieces with Region.strided"
        )


def _of_array(array: Any) -> Memory:
    """Serves the types that have no buffer too, such as bfloat16."""
    _check(array, array.flags.c_contiguous, array.dtype.hasobject)
    return of_host(array, array.__array_interface__["data"][0], array.nbytes, array.flags.writeable)


def of_host(value: Any, address: int, size: int, writable: bool) -> Memory:
    """References a view or an array, and each object behind it, down to the one that could free the memory."""
    owners: list[object] = []
    while isinstance(value, memoryview) or is_from("numpy", "ndarray", value):
        if isinstance(value, memoryview):
            owners.append(memoryview(value))  # a second view, since the caller may release the first
            value = value.obj
        else:
            owners += value, weakref.ref(value)  # NumPy resizes no array that has one, even with refcheck=False
            value = value.base
    if size and is_from("torch", "Tensor", value):
        ref = StorageRef(value)
        return Memory(address, size, writable, (owners, ref), conditions=ref.conditions)
    with suppress(TypeError, ValueError, BufferError):
        owners.append(memoryview(value))  # an array does not always keep its export of the buffer that it was made from
    return Memory(address, size, writable, owners)


def refuse_distributed(tensor: Any) -> None:
    """Refuses the tensors of torch.distributed that only stand for others, and says how to get those."""
    for kind in type(tensor).__mro__:
        if kind.__module__.startswith("torch.distributed.") and (method := _UNWRAPPERS.get(kind.__name__)):
            raise TypeError(
                f"ferry: the {kind.__name__} has no memory of its own; give Ferry what its {method} returns"
            )


def check_storage(tensor: Any, storage: Any, size: int) -> None:
    try:
        has_memory = storage.device.type != "meta" and (storage.data_ptr() or not storage.nbytes())
    except RuntimeError:
        has_memory = False
    if not has_memory:
        raise TypeError(f"ferry: the {type(tensor).__name__} has no memory of its own; register the tensor that has")
    if (needed := tensor.storage_offset() * tensor.element_size() + size) > storage.nbytes():
        raise _errors.InvalidError(
            f"ferry: the tensor needs {needed} bytes of its storage, which has been freed or cut to {storage.nbytes()}"
        )


def check_dense(tensor: Any) -> None:
    torch = sys.modules["torch"]
    refuse_distributed(tensor)
    if tensor.device.type not in ("cpu", "cuda"):
        raise _errors.InvalidError(f"ferry: a tensor must be on the CPU or a CUDA device, not on {tensor.device}")
    if tensor.layout != torch.strided:
        raise _errors.InvalidError(f"ferry: a tensor of the layout {tensor.layout} is not contiguous; make it dense")


def _of_tensor(tensor: Any) -> Memory:
    check_dense(tensor)
    _check(tensor, tensor.is_contiguous())
    size, on_gpu = tensor.numel() * tensor.element_size(), tensor.device.type == "cuda"
    if not size:
        return Memory(tensor.data_ptr(), 0, True, None, on_gpu)
    check_storage(tensor, tensor.untyped_storage(), size)
    ref = StorageRef(tensor)
    device = tensor.device if on_gpu else None
    return Memory(tensor.data_ptr(), size, True, ref, on_gpu, device=device, conditions=ref.conditions)


def _of_cuda_array(array: object, interface: Mapping[str, Any]) -> Memory:
    shape, (address, read_only) = interface["shape"], interface["data"]
    size = int(re.sub(r"\D", "", interface["typestr"]))
    strides, contiguous = interface.get("strides"), interface.get("mask") is None
    for axis in reversed(range(len(shape))):
        contiguous = contiguous and (strides is None or shape[axis] == 1 or strides[axis] == size)
        size *= shape[axis]
    _check(array, contiguous or math.prod(shape) == 0)
    return Memory(address, size, not read_only, array, on_gpu=True, stream=interface.get("stream"))
