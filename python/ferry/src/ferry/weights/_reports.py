"""Reads the reports that the tasks about weights make."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from .. import _lib, _native

_Entry = TypeVar("_Entry")


class Tensor(NamedTuple):
    """Describes a published tensor.

    Attributes:
        dtype: PyTorch's name for it, such as "bfloat16". One that PyTorch lacks has its name in safetensors.
        shape: That of the whole tensor.
    """

    dtype: str
    shape: tuple[int, ...]


@contextmanager
def closing(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        _native.close(handle)


def entries(report: int, read: Callable[[int], _Entry]) -> Iterator[tuple[str, _Entry]]:
    for index in range(_native.get_number(report, _native.ENTRIES)):
        with closing(_native.report_entry(report, index)) as entry:
            found = _lib.text(entry, _native.NAME), read(entry)
        yield found


def tensors(report: int) -> dict[str, Tensor]:
    with closing(report):
        return dict(entries(report, lambda e: Tensor(_lib.text(e, _native.DTYPE), tuple(_native.entry_shape(e)))))
