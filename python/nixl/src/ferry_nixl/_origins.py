"""The tensors that descriptors were made from, so that registering those can hold their memory."""

import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ferry._tensors import Hold

from ._errors import failure, nixlInvalidParamError

Row = tuple[int, ...]  # an address, a length and a device


class Held(NamedTuple):
    """While this lives, the memory of a registration is not freed."""

    hold: Hold
    tensor: Any  # or None. It may be what keeps alive memory that its storage does not own

    @property
    def condition(self) -> tuple[int, int]:
        """A word, and the value that it has until the storage moves."""
        return self.hold.conditions[-1]


class Origins:
    """Keeps a list's tensors until its first use. From then on only its registrations do, since lists outlive those."""

    def __init__(self) -> None:
        self._storages: dict[Row, Callable[[], Any]] = {}
        self._kept: dict[Row, tuple[Any, Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._storages)

    def add(self, row: Row, tensor: Any) -> None:
        if row[1]:
            storage = tensor.untyped_storage()
            self._storages[row], self._kept[row] = weakref.ref(storage), (tensor, storage)

    def let_go(self) -> None:
        self._kept = {}

    def hold(self, rows: list[Row]) -> list[Held | None]:
        """Hold the memory of each row that has come from a tensor."""
        holds: dict[int, Hold] = {}  # one serves all the views of a storage
        return [self._hold(row, holds) if row in self._storages else None for row in rows]

    def _hold(self, row: Row, holds: dict[int, Hold]) -> Held:
        (address, length, _), storage = row, self._storages[row]()
        if storage is not None and storage._cdata not in holds and _lies_in(storage, address, length):
            holds[storage._cdata] = Hold(_tensor_of(storage))
        # It is checked again, since only a storage that is held stays in place.
        if storage is None or not _lies_in(storage, address, length):
            raise failure(nixlInvalidParamError, f"the tensor of descriptor {row} has been freed, resized or moved")
        return Held(holds[storage._cdata], self._kept.get(row, [None])[0])


def _lies_in(storage: Any, address: int, length: int) -> bool:
    return bool(0 <= address - storage.data_ptr() <= storage.nbytes() - length)


def _tensor_of(storage: Any) -> Any:
    """A descriptor names an address and not a tensor, so the caller's own stays free to be given another storage."""
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
