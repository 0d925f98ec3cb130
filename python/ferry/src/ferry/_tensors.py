"""Keeps the allocation of a PyTorch tensor in place.

A reference to a tensor or its storage does not do that: a storage frees its allocation when it is resized or moved to
shared memory. PyTorch has no call to prevent either for a while, so this module writes two fields of c10::StorageImpl.
It finds them by experiment on scratch objects, and so depends on no one version's layout.
"""

import functools
import os
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from . import _errors, _native
from ._exit import Finalizer

Condition = tuple[int, int]  # the address of a 64-bit word, and the value that it must keep


class _Layout(NamedTuple):
    """Offsets in bytes."""

    storage: int  # in a TensorImpl
    storage_offset: int
    data: int  # in a StorageImpl. The two words after it are the deleter and its argument, which own the allocation
    resizable: int


def _word(address: int) -> int:
    return _native.view(address, 8, None).cast("Q")[0]


def hold(conditions: tuple[Condition, ...]) -> bool:
    return all(_word(address) == value for address, value in conditions)


def _ownership(storage: Any, data: int) -> memoryview:
    return _native.view(storage._cdata + data + 8, 16, None).cast("Q")


def _is_resizable_flag(storage: Any, offset: int) -> bool:
    byte = _native.view(storage._cdata + offset, 1, None)
    if byte[0] != 1:
        return False
    byte[0] = 0
    found = not storage.resizable()
    byte[0] = 1
    return found


@functools.cache
def _layout() -> _Layout:
    torch = sys.modules["torch"]
    storage = torch.UntypedStorage(4096)
    tensor = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage, 4093, (1,))

    def find(value: int, within: Any) -> int:
        return next(offset for offset in range(0, 256, 8) if _word(within._cdata + offset) == value)

    with suppress(StopIteration):
        data = find(storage.data_ptr(), storage)
        resizable = next(offset for offset in range(data + 24, data + 64) if _is_resizable_flag(storage, offset))
        part = storage[:]  # whose deleter drops a reference to the whole
        if storage._cdata in _ownership(part, data):
            return _Layout(find(storage._cdata, tensor), find(4093, tensor), data, resizable)
    raise _errors.Error(f"ferry: cannot keep a tensor of PyTorch {torch.__version__} in place; register tensor.numpy()")


def _refuse_move() -> NoReturn:
    raise _errors.InvalidError(
        "ferry: the tensor is registered, and this would move it to new shared memory; "
        "share it before it is registered, or send a clone"
    )


class _FixedStorage:
    """A storage that cannot be resized, and cannot free its allocation, until restore is called."""

    def __init__(self, storage: Any) -> None:
        self.refs = 0
        self._storage = storage
        self._resizable = _native.view(storage._cdata + _layout().resizable, 1, None)
        self._was_resizable = False
        self._owner: Any = None

    def fix(self) -> None:
        """Is called for each reference, since the storage may have moved since the last."""
        storage, torch = self._storage, sys.modules["torch"]
        self._was_resizable |= storage.resizable()
        self._resizable[0] = False
        # PyTorch recognises GPU, shared and page-locked memory by its deleter, so those keep theirs.
        if storage.device.type != "cpu":
            return
        if storage.is_shared():
            try:
                storage._get_shared_fd()
                storage._share_filename_cpu_ = _refuse_move
            except RuntimeError:
                storage._share_fd_cpu_ = _refuse_move
        elif torch.cuda.is_initialized() and storage.is_pinned():
            storage._share_fd_cpu_ = storage._share_filename_cpu_ = _refuse_move
        elif self._owner is None:
            self._take_allocation()

    def _take_allocation(self) -> None:
        """Gives the allocation to a second storage, and the first a counted reference to that one."""
        owner = sys.modules["torch"].UntypedStorage(1)
        part = owner[:]
        theirs, ours, spare = [_ownership(storage, _layout().data) for storage in (self._storage, owner, part)]
        # There is no call from here on, so no other thread runs, and no signal handler.
        self._owner, self._part, self._words, self._reference = owner, part, (theirs, ours, spare), (spare[0], spare[1])
        theirs[0], ours[0], spare[0] = spare[0], theirs[0], ours[0]
        theirs[1], ours[1], spare[1] = spare[1], theirs[1], ours[1]

    def restore(self) -> None:
        if self._owner is not None:
            theirs, ours, spare = self._words
            # Otherwise the storage has moved, and the allocation goes with the owner.
            if (theirs[0], theirs[1]) == self._reference:
                spare[0], theirs[0], ours[0] = theirs[0], ours[0], spare[0]
                spare[1], theirs[1], ours[1] = theirs[1], ours[1], spare[1]
        if self._was_resizable:
            self._resizable[0] = True
        for method in ("_share_fd_cpu_", "_share_filename_cpu_"):
            vars(self._storage).pop(method, None)


_lock = threading.RLock()  # the collector may release a reference while this thread has it
_fixed: dict[int, _FixedStorage] = {}  # by the address of the StorageImpl


def _acquire(storage: Any) -> _FixedStorage:
    key, fresh = storage._cdata, _FixedStorage(storage)
    with _lock:
        # No call comes between finding the entry and counting the reference, so the last one cannot be released there.
        if key not in _fixed:
            _fixed[key] = fresh
        fixed = _fixed[key]
        fixed.refs += 1
        fixed.fix()
    return fixed


def _release(key: int, fixed: _FixedStorage) -> None:
    with _lock:
        fixed.refs -= 1
        if fixed.refs == 0 and _fixed.get(key) is fixed:
            del _fixed[key]
            fixed.restore()


def _restore_all() -> None:
    """Runs in a forked child, which has no regions. A DataLoader's worker may then send its tensors."""
    global _lock
    _lock = threading.RLock()
    while _fixed:
        _fixed.popitem()[1].restore()


os.register_at_fork(after_in_child=_restore_all)


class StorageRef:
    """While this lives, the allocation under a tensor is not freed. The last reference restores the storage.

    The tensor can still be given other memory, by set_, by assigning to data, or by a move to shared memory. Its
    conditions are true as long as that has not happened.
    """

    def __init__(self, tensor: Any) -> None:
        storage, layout = tensor.untyped_storage(), _layout()
        self._tensor = tensor
        self._no_swap = weakref.ref(tensor)  # torch.utils.swap_tensors would free the TensorImpl, but for this
        self._fixed = _acquire(storage)
        Finalizer(self, _release, storage._cdata, self._fixed)
        offset, data = tensor._cdata + layout.storage_offset, storage._cdata + layout.data
        self.conditions: tuple[Condition, ...] = (
            (tensor._cdata + layout.storage, storage._cdata),
            (offset, _word(offset)),
            (data, _word(data)),
        )

    def covers(self, other: "StorageRef") -> bool:
        """Reports whether both keep one storage, and this one's tensor still uses it."""
        return self._fixed is other._fixed and hold(self.conditions)
