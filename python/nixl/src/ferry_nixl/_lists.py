"""Descriptor lists. Each is one N x 3 array, which the library reads in place."""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ._enums import nixl_mem_t
from ._errors import failure, nixlMismatchError, nixlNotFoundError
from ._origins import Origins

Rows = npt.NDArray[np.uint64]
Descriptor = tuple[Any, ...]


def as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))


def as_text(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode()


def rows_of_array(array: npt.NDArray[Any], width: int) -> Rows:
    """Return the array as rows, with no copy if it is laid out as they are."""
    if array.shape[1:] != (width,) or array.dtype not in (np.uint64, np.int64):
        wanted = f"an N x {width} array of uint64 or int64"
        raise ValueError(f"descriptors must be {wanted}, not {array.shape} of {array.dtype}")
    return np.require(array, requirements=["C", "A"]).view(np.uint64)


def _rows_of_tuples(descs: Sequence[Descriptor], width: int) -> Rows:
    if set(map(len, descs)) - {width}:
        raise ValueError(f"each descriptor must have {width} fields")
    triples = descs if width == 3 else map(operator.itemgetter(0, 1, 2), descs)
    numbers = map(operator.index, itertools.chain.from_iterable(triples))
    return np.fromiter(numbers, np.uint64, 3 * len(descs)).reshape(-1, 3)


class _DescriptorList:
    _width = 3

    def __init__(
        self, type: nixl_mem_t, descs: int | Sequence[Descriptor] | npt.NDArray[Any] = 0, *, init_size: int = 0
    ) -> None:
        self._type = nixl_mem_t(type)
        if isinstance(descs, int):
            self._store: Rows = np.zeros((descs or init_size, 3), np.uint64)
        elif isinstance(descs, np.ndarray):
            self._store = rows_of_array(descs, 3).copy()
        else:
            self._store = _rows_of_tuples(descs, self._width)
        self._count = len(self._store)  # the store may have room for more
        self._texts: dict[int, bytes] = {}  # by index, for the descriptors that have any
        self._origins = Origins()
        if self._width == 4 and not isinstance(descs, int | np.ndarray):
            self._texts = {i: as_bytes(desc[3]) for i, desc in enumerate(descs) if desc[3]}

    @property
    def rows(self) -> Rows:
        return self._store[: self._count]

    def getType(self) -> nixl_mem_t:
        return self._type

    def descCount(self) -> int:
        return self._count

    def isEmpty(self) -> bool:
        return self._count == 0

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _DescriptorList)
            and (type(self), self._type, self._texts) == (type(other), other._type, other._texts)
            and np.array_equal(self.rows, other.rows)
        )

    def __getitem__(self, index: int) -> Descriptor:
        index = range(self._count)[index]
        return (*self._store[index].tolist(), self._texts.get(index, b""))[: self._width]

    def __setitem__(self, index: int, desc: Descriptor) -> None:
        index, parsed = range(self._count)[index], type(self)(self._type, [desc])
        self._store[index] = parsed.rows[0]
        self._texts.pop(index, None)
        self._texts.update((index, text) for text in parsed._texts.values())

    def __iter__(self) -> Iterator[Descriptor]:
        return map(self.__getitem__, range(self._count))

    def addDesc(self, desc: Descriptor, /) -> None:
        parsed = type(self)(self._type, [desc])
        if self._count == len(self._store):
            self._store = np.resize(self._store, (2 * self._count + 1, 3))
        self._count += 1
        self[-1] = parsed[0]

    append = addDesc

    def index(self, desc: Descriptor, /) -> int:
        """Return where the first descriptor with those three numbers is. As in NIXL, its text does not count."""
        found = np.flatnonzero((self.rows == type(self)(self._type, [desc]).rows).all(axis=1))
        if not len(found):
            raise failure(nixlNotFoundError, f"the list has no descriptor {desc}")
        return int(found[0])

    def remDesc(self, index: int, /) -> None:
        index = range(self._count)[index]
        self._store = np.delete(self.rows, index, axis=0)
        self._count -= 1
        self._texts = {i - (i > index): text for i, text in self._texts.items() if i != index}

    def clear(self) -> None:
        self._count, self._texts, self._origins = 0, {}, Origins()

    def print(self) -> None:
        print(self, *self, sep="\n    ")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._count} in {self._type.name}>"

    def __getstate__(self) -> bytes:
        return serialize(self)

    def __setstate__(self, state: bytes) -> None:
        """Undo __getstate__. A list that NIXL has pickled comes here too, and is refused."""
        vars(self).update(vars(deserialize(state)))


class nixlXferDList(_DescriptorList):
    """Descriptors of the form (address, length, device), all of one memory type."""


class nixlRegDList(_DescriptorList):
    """Descriptors of the form (address, length, device, text), all of one memory type."""

    _width = 4

    @property
    def texts(self) -> list[bytes]:
        return [self._texts.get(i, b"") for i in range(self._count)]

    def trim(self) -> nixlXferDList:
        return nixlXferDList(self._type, self.rows)


class nixlRemoteDList(_DescriptorList):
    """Descriptors of the form (address, length, device, agent), all of one memory type."""

    _width = 4

    def __getitem__(self, index: int) -> Descriptor:
        *numbers, agent = super().__getitem__(index)
        return (*numbers, agent.decode())


# docs/reference/protocol.md has the format. NIXL gives such bytes to pickle, which takes the first two lines for a
# module and a name to import. That fails, with an error that quotes the first.
_MAGIC = b"cthe other agent runs Ferry and this one runs NIXL: both sides must run the same\nFERRYDL\n\x01"
_HEAD = struct.Struct(f"<{len(_MAGIC)}sBBQ")


def serialize(descs: _DescriptorList) -> bytes:
    if not isinstance(descs, nixlXferDList | nixlRegDList):
        raise TypeError(f"only a nixlXferDList or a nixlRegDList can be serialised, not a {type(descs).__name__}")
    texts = descs.texts if isinstance(descs, nixlRegDList) else []
    head = _HEAD.pack(_MAGIC, descs._width, descs.getType(), descs.descCount())
    lengths = np.array([len(text) for text in texts], "<u8")
    return b"".join([head, descs.rows.astype("<u8", copy=False).tobytes(), lengths.tobytes(), *texts])


def deserialize(blob: bytes) -> nixlXferDList | nixlRegDList:
    blob = bytes(memoryview(blob))
    if not blob.startswith(_MAGIC) or len(blob) < _HEAD.size:
        if b"nixlSerDes|" in blob:
            cause = "the other agent runs NIXL and this one runs Ferry: both sides must run the same"
            raise failure(nixlMismatchError, cause)
        raise failure(nixlMismatchError, "these descriptors do not come from this version of Ferry")
    damaged = failure(nixlMismatchError, "the descriptors are damaged or cut short")
    _, width, kind, count = _HEAD.unpack_from(blob)
    end = _HEAD.size + 8 * width * count
    if width not in (3, 4) or kind >= len(nixl_mem_t) or end > len(blob):
        raise damaged
    numbers = np.frombuffer(blob, "<u8", width * count, _HEAD.size)
    descs = (nixlXferDList if width == 3 else nixlRegDList)(kind, numbers[: 3 * count].reshape(-1, 3))
    for index, length in enumerate(numbers[3 * count :].tolist()):
        if length:
            descs._texts[index], end = blob[end : end + length], end + length
    if end != len(blob):
        raise damaged
    return descs
