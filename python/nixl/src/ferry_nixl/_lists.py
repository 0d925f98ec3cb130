"""Descriptor lists. Each packs its numbers as an N x 3 array, which the library reads in place."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ferry import _native

from ._enums import nixl_mem_t
from ._errors import failure, nixlMismatchError, nixlNotFoundError
from ._origins import Origins

Rows = npt.NDArray[np.uint64]
Descriptor = tuple[Any, ...]

_ROW = struct.Struct("=3Q")


def as_bytes(text: str | bytes) -> bytes:
    if type(text) is bytes:
        return text
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))


def as_text(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode()


def rows_of_array(array: npt.NDArray[Any], width: int) -> Rows:
    """Return the array as rows, with no copy if it is laid out as they are."""
    if array.shape[1:] != (width,) or array.dtype not in (np.uint64, np.int64):
        wanted = f"an N x {width} array of uint64 or int64"
        raise ValueError(f"descriptors must be {wanted}, not {array.shape} of {array.dtype}")
    return np.require(array, requirements=["C", "A"]).view(np.uint64)


class _DescriptorList:
    _width = 3
    _origins: Origins | None = None  # unless it was made from tensors

    def __init__(
        self, type: nixl_mem_t, descs: int | Sequence[Descriptor] | npt.NDArray[Any] = 0, *, init_size: int = 0
    ) -> None:
        self._type = type if isinstance(type, nixl_mem_t) else nixl_mem_t(type)
        self._texts: dict[int, bytes] = {}  # by index, for the descriptors that have any
        if isinstance(descs, list) or not isinstance(descs, int | np.ndarray):
            self._rows = _native.pack_rows(descs, self._width, self._texts)
            if self._texts:
                self._texts = {index: as_bytes(text) for index, text in self._texts.items()}
        elif isinstance(descs, int):
            self._rows = bytearray(_ROW.size * (descs or init_size))
        else:
            self._rows = bytearray(rows_of_array(descs, 3).data)

    def _numbers(self) -> list[tuple[int, ...]]:
        return list(_ROW.iter_unpack(self._rows))

    def _locate(self, index: int) -> tuple[int, slice]:
        """Return an index that is not negative, and where its row is."""
        index = range(self.descCount())[index]
        return index, slice(index * _ROW.size, (index + 1) * _ROW.size)

    def getType(self) -> nixl_mem_t:
        return self._type

    def descCount(self) -> int:
        return len(self._rows) // _ROW.size

    def isEmpty(self) -> bool:
        return not self._rows

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _DescriptorList)
            and type(self) is type(other)
            and (self._type, self._texts, self._rows) == (other._type, other._texts, other._rows)
        )

    def __getitem__(self, index: int) -> Descriptor:
        index, row = self._locate(index)
        return (*_ROW.unpack(self._rows[row]), self._texts.get(index, b""))[: self._width]

    def __setitem__(self, index: int, desc: Descriptor) -> None:
        (index, row), parsed = self._locate(index), type(self)(self._type, [desc])
        self._rows[row] = parsed._rows
        self._texts.pop(index, None)
        self._texts.update((index, text) for text in parsed._texts.values())

    def __iter__(self) -> Iterator[Descriptor]:
        return map(self.__getitem__, range(self.descCount()))

    def addDesc(self, desc: Descriptor, /) -> None:
        index, parsed = self.descCount(), type(self)(self._type, [desc])
        self._rows += parsed._rows
        self._texts.update((index, text) for text in parsed._texts.values())

    append = addDesc

    def index(self, desc: Descriptor, /) -> int:
        """Return where the first descriptor with those three numbers is. As in NIXL, its text does not count."""
        wanted, at = type(self)(self._type, [desc])._rows, -1
        while (at := self._rows.find(wanted, at + 1)) >= 0:
            if at % _ROW.size == 0:
                return at // _ROW.size
        raise failure(nixlNotFoundError, f"the list has no descriptor {desc}")

    def remDesc(self, index: int, /) -> None:
        index, row = self._locate(index)
        del self._rows[row]
        self._texts = {i - (i > index): text for i, text in self._texts.items() if i != index}

    def clear(self) -> None:
        self._rows, self._texts, self._origins = bytearray(), {}, None

    def print(self) -> None:
        print(self, *self, sep="\n    ")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.descCount()} in {self._type.name}>"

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
        return [self._texts.get(i, b"") for i in range(self.descCount())]

    def trim(self) -> nixlXferDList:
        trimmed = nixlXferDList(self._type)
        trimmed._rows = self._rows.copy()
        return trimmed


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
    rows = np.frombuffer(descs._rows, np.uint64).astype("<u8", copy=False)
    return b"".join([head, rows.tobytes(), lengths.tobytes(), *texts])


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
