"""The tensors that descriptors were made from, so that registering those can keep their memory in place."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from ferry._tensors import StorageRef

from ._errors import failure, nixlInvalidParamError

Row = tuple[int, ...]  # an address, a length and a device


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

    def release_tensors(self) -> None:
        self._kept = {}

    def reference(self, rows: list[Row]) -> list[StorageRef | None]:
        """Reference the memory of each row that has come from a tensor."""
        return [self._reference(row) if row in self._storages else None for row in rows]

    def _reference(self, row: Row) -> StorageRef:
        (address, length, _), storage = row, self._storages[row]()
        if storage is not None and _lies_in(storage, address, length):
            tensor = self._kept.get(row, [None])[0]
            ref = StorageRef(_tensor_of(storage) if tensor is None else tensor)
            # It is checked again, since only a referenced storage stays in place.
            if _lies_in(storage, address, length) and (tensor is None or _starts_at(tensor, storage, address)):
                return ref
            del ref  # which the traceback would keep
        raise failure(nixlInvalidParamError, f"the tensor of descriptor {row} has been freed, resized or moved")


def _lies_in(storage: Any, address: int, length: int) -> bool:
    return bool(0 <= address - storage.data_ptr() <= storage.nbytes() - length)


def _starts_at(tensor: Any, storage: Any, address: int) -> bool:
    return bool(tensor.data_ptr() == address and tensor.untyped_storage()._cdata == storage._cdata)


def _tensor_of(storage: Any) -> Any:
    """Stands for a tensor that the list has released. Even a weak reference to that would break swap_tensors."""
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
