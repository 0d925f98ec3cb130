"""Finds the type of the elements of a collective's buffers."""

import sys
from typing import Any, NamedTuple

from . import _errors, _memory, _native

_TYPES = {
    "int8": (_native.INT8, 1),
    "int16": (_native.INT16, 2),
    "int32": (_native.INT32, 4),
    "int64": (_native.INT64, 8),
    "uint8": (_native.UINT8, 1),
    "uint16": (_native.UINT16, 2),
    "uint32": (_native.UINT32, 4),
    "uint64": (_native.UINT64, 8),
    "float16": (_native.FLOAT16, 2),
    "bfloat16": (_native.BFLOAT16, 2),
    "float32": (_native.FLOAT32, 4),
    "float64": (_native.FLOAT64, 8),
    "complex64": (_native.FLOAT32, 4),
    "complex128": (_native.FLOAT64, 8),
}
_OPERATIONS = {"sum": _native.SUM, "product": _native.PRODUCT, "min": _native.MIN, "max": _native.MAX}
_OPERATIONS_OF_TYPE = {"bool": ("min", "max"), "complex64": ("sum",), "complex128": ("sum",)}
_FORMATS = {"int": "bhilqn", "uint": "BHILQNc", "float": "efd"}  # of the module struct
_NATIVE_ORDER = "@=" + ("<" if sys.byteorder == "little" else ">!")


class Elements(NamedTuple):
    """Host memory, as libferry counts it. A type that it lacks goes as bytes, and a complex one as pairs."""

    memory: _memory.Memory
    dtype: str
    type: int
    length: int
    per_item: int  # how many of those make one of the caller's elements

    def operation(self, name: str) -> int:
        if name not in _OPERATIONS:
            raise _errors.InvalidError(f"ferry: op must be one of {', '.join(map(repr, _OPERATIONS))}, not {name!r}")
        if name not in _OPERATIONS_OF_TYPE.get(self.dtype, _OPERATIONS if self.dtype in _TYPES else ()):
            raise _errors.InvalidError(f"ferry: cannot take the {name} of elements of the type {self.dtype}")
        return _OPERATIONS[name]


def host_memory(value: Any, *, write: bool) -> _memory.Memory:
    memory = _memory.locate(value)
    if memory.on_gpu:
        raise _errors.InvalidError("ferry: a group takes GPU memory only as a registered List, and only in messages")
    if write and not memory.writable:
        raise _errors.DeniedError(f"ferry: the {type(value).__name__} is read-only, and cannot be a destination")
    return memory


def elements(value: Any, *, write: bool) -> Elements:
    memory, (dtype, item_size) = host_memory(value, write=write), _dtype_of(value)
    kind, width = _TYPES.get(dtype, _TYPES["uint8"])
    return Elements(memory, dtype, kind, memory.size // width, item_size // width)


def pair(dst: Any, src: Any) -> tuple[Elements, Elements]:
    into = elements(dst, write=True)
    given = into if src is dst else elements(src, write=False)
    if into.dtype != given.dtype:
        raise _errors.InvalidError(f"ferry: dst holds {into.dtype}, and src {given.dtype}")
    return into, given


def _dtype_of(value: Any) -> tuple[str, int]:
    if _memory.is_from("torch", "Tensor", value):
        if value.is_conj() or value.is_neg():
            raise _errors.InvalidError("ferry: the tensor is a lazy view; call its resolve_conj and resolve_neg")
        return str(value.dtype).removeprefix("torch."), value.element_size()
    if _memory.is_from("numpy", "ndarray", value):
        return str(value.dtype), value.itemsize  # which is no name of ours if the byte order is foreign
    view = memoryview(value)
    code = view.format.lstrip(_NATIVE_ORDER)
    names = (f"{kind}{8 * view.itemsize}" for kind, codes in _FORMATS.items() if len(code) == 1 and code in codes)
    return next(names, "bool" if code == "?" else repr(view.format)), view.itemsize
