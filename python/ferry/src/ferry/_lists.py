"""Lists, and the arrays of numbers that they are made from."""

import array
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

from . import _errors, _lib, _native
from ._handle import Handle
from ._memory import is_from, refuse_distributed


class List(Handle):
    """An ordered, immutable choice of byte ranges, its pieces. It keeps its regions from being collected."""

    def __init__(self, handle: int, sources: tuple[Handle, ...]) -> None:
        super().__init__(handle)
        self._sources = sources

    @property
    def size(self) -> int:
        """The number of bytes."""
        return _native.get_number(self._handle, _native.SIZE)

    def __len__(self) -> int:
        """The number of pieces."""
        return _native.get_number(self._handle, _native.PIECES)

    def pick(self, indices: Iterable[SupportsIndex]) -> "List":
        """Returns the pieces with the given indices, in that order. An array or a tensor is passed on whole.

        A mask of booleans is a TypeError.
        """
        return List(_native.list_pick(self._handle, int64s(indices, ())), self._sources)

    def __getitem__(self, which: SupportsIndex | slice) -> "List":
        """Returns some of the pieces, or a list of one, by Python's rules for sequences."""
        if not isinstance(which, int | slice):
            _refuse_booleans(which if isinstance(which, list | tuple) else [which])
        try:
            chosen = range(len(self))[which]
        except IndexError:
            raise IndexError(f"ferry: a list of {len(self)} pieces has no piece {which}") from None
        except TypeError:
            raise TypeError("ferry: a List takes one integer or a slice of integers; for several, use pick") from None
        if isinstance(chosen, int):
            chosen = range(chosen, chosen + 1)
        if chosen.step != 1:
            return self.pick(chosen)
        end = max(chosen.start, chosen.stop)
        return List(_native.list_slice(self._handle, chosen.start, end), self._sources)

    def __add__(self, other: "List") -> "List":
        return concat((self, other))

    def __repr__(self) -> str:
        return f"<ferry.List of {len(self)} pieces, {self.size} bytes>"


def concat(lists: Iterable[List]) -> List:
    """Returns the pieces of the lists, end to end."""
    parts = list(lists)
    handles = array.array("Q", map(handle_of, parts)).tobytes()
    sources = tuple({source: None for part in parts for source in part._sources})
    _lib.load()
    return List(_native.list_concat(handles), sources)


def handle_of(pieces: List) -> int:
    if not isinstance(pieces, List):
        raise TypeError(f"ferry: expected a List, such as region.all(), not {type(pieces).__name__}")
    return pieces._handle


def _refuse_booleans(values: Sequence[Any]) -> None:
    """Refuses booleans, and arrays or tensors of them, which Python and PyTorch would take for 0 and 1."""
    if set(map(type, values)) <= {int}:
        return
    dtypes = set(map(getattr, values, itertools.repeat("dtype"), map(type, values)))
    if bool in dtypes or {"bool", "torch.bool"} & set(map(str, dtypes)):
        raise TypeError(
            "ferry: expected integers, not booleans; for a mask, give pick the indices where it is true, "
            "such as numpy.flatnonzero(mask) or mask.nonzero().flatten()"
        )


def int64s(values: Any, row: tuple[int, ...]) -> memoryview:
    """Returns numbers, or rows of them, as contiguous int64_t. It copies an array only if that is something else."""
    if is_from("torch", "Tensor", values):
        refuse_distributed(values)
        values = values.numpy(force=True) if "numpy" in sys.modules else values.tolist()
    if is_from("numpy", "ndarray", values):
        if values.dtype.kind == "b":
            _refuse_booleans([values])
        if values.size and values.dtype.kind not in "iu":
            raise TypeError(f"ferry: expected integers, not {values.dtype}")
        if values.size and (values.ndim == 0 or values.shape[1:] != row):
            raise _errors.InvalidError(f"ferry: expected the shape {('n', *row)}, not {values.shape}")
        return memoryview(sys.modules["numpy"].require(values, "int64", ("C", "A")))
    if row:
        rows = list(values)
        if set(map(len, rows)) - set(row):
            raise _errors.InvalidError(f"ferry: expected rows of {row[0]} numbers")
        values = itertools.chain.from_iterable(rows)
    if not isinstance(values, range | array.array):
        values = list(values)  # bytes too, or they would be taken for machine words
        _refuse_booleans(values)
    try:
        return memoryview(array.array("q", values))
    except OverflowError:
        raise _errors.RangeError("ferry: a number does not fit in 64 bits") from None
