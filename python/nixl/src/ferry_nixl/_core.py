"""An agent of libferry's, with the exceptions that NIXL would raise. Transfers and polls do without it."""

import array
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ferry._exit import Finalizer
from ferry._mapped import keep_while_mapped
from ferry._tensors import Condition, StorageRef
from ferry._waiting import Task

import ferry
from ferry import _lib, _native

from ._enums import nixl_mem_t
from ._errors import failure, nixlInvalidParamError
from ._lists import nixlRegDList, nixlXferDList
from ._meanings import OF_CALL, OF_METADATA, OF_SET_UP
from ._origins import Origins

_SLICE_NS = 50_000_000  # of a wait, since Python runs its signal handlers only between calls
_NO_CONDITIONS = ((0, 0),) * 3
_MEMORY = nixl_mem_t.DRAM_SEG, nixl_mem_t.VRAM_SEG
_Key = tuple[int, ...]  # a memory type, an address, a length and a device


def _await(task: int) -> int:
    """Return the handle that a task makes. Ctrl-C ends the wait."""
    return Task(task).result(None)


def _close(agent: int, kept: dict[_Key, tuple[StorageRef, ...]]) -> None:
    """What is kept lives until the agent has been closed, and peers have unmapped it."""
    _native.close(agent)
    keep_while_mapped(kept, _gpu_ranges(list(kept)))


def _gpu_ranges(keys: list[_Key]) -> list[tuple[int, int]]:
    return [(address, size) for kind, address, size, _ in keys if kind == nixl_mem_t.VRAM_SEG]


def _keys(descs: nixlRegDList) -> list[_Key]:
    return [(descs.getType(), *row) for row in descs._numbers()]


@contextmanager
def _emptied(refs: list[StorageRef | None]) -> Iterator[list[StorageRef | None]]:
    """Drop the references at the end, even if a traceback keeps the list."""
    try:
        yield refs
    finally:
        refs.clear()


class Core:
    """It is closed on collection, or else after the program's last atexit hook.

    Engines leave some calls to destructors, which may run after that. Those then do nothing.
    """

    def __init__(self, name: str, backend: str, networked: bool, listen_port: int | None) -> None:
        if listen_port is not None and not 0 <= listen_port < 1 << 16:
            raise failure(nixlInvalidParamError, f"there is no port {listen_port}")
        port = -1 if listen_port is None else listen_port
        # A tensor is referenced from before the call that registers it until after the one that undoes the last
        # registration of its row, so Ctrl-C can only leak it. The lock keeps another thread from coming in between.
        # References are made and dropped outside it, since they have a lock of their own and may run destructors.
        # A row has one for each storage that has been registered as that row.
        self._tensors: dict[_Key, tuple[StorageRef, ...]] = {}
        self._tensors_lock = threading.RLock()  # since a destructor may deregister
        _lib.load()  # whose errors are not NIXL's
        with OF_SET_UP:
            self._handle = _await(_native.nixl_new(name, backend, networked, port))
        self._finalizer = Finalizer(self, _close, self._handle, self._tensors)

    def listen(self) -> None:
        with OF_SET_UP:
            _await(_native.nixl_listen(self._handle))

    def use_bucket(self, settings: list[bytes]) -> None:
        with OF_SET_UP:
            _native.nixl_use_bucket(self._handle, settings)

    def object_sizes(self, keys: list[bytes]) -> list[int]:
        with OF_SET_UP:
            return list(memoryview(_lib.take(_await(_native.nixl_object_sizes(self._handle, keys)))).cast("q"))

    def register(self, descs: nixlRegDList, texts: list[bytes] | None, backends: int) -> None:
        try:
            if descs._origins:
                self._register_tensors(descs, descs._origins, texts, backends)
            else:
                _native.nixl_register(self._handle, descs._type, descs._rows, texts, None, backends)
        except ferry.Error as error:
            raise OF_SET_UP.translate(error) from None

    def _register_tensors(
        self, descs: nixlRegDList, origins: Origins, texts: list[bytes] | None, backends: int
    ) -> None:
        _lib.check_process()  # first, since a fork may have come while another thread held the lock
        keys = _keys(descs)
        with _emptied(origins.reference([key[1:] for key in keys])) as refs, self._tensors_lock:
            before = {key: self._tensors.get(key, ()) for key in keys}
            words = array.array("Q", (word for row in map(self._keep, keys, refs) for pair in row for word in pair))
            try:
                _native.nixl_register(self._handle, descs._type, descs._rows, texts, words.tobytes(), backends)
            except ferry.Error:
                self._tensors.update(before)
                self._forget([key for key, earlier in before.items() if not earlier])
                raise
        origins.release_tensors()

    def deregister(self, descs: nixlRegDList, backends: int) -> None:
        if not self._finalizer.alive:
            return
        try:
            if self._tensors and descs._type in _MEMORY:
                self._deregister_tensors(descs, backends)
            else:
                _native.nixl_deregister(self._handle, descs._type, descs._rows, backends, None)
        except ferry.Error as error:
            raise OF_CALL.translate(error) from None
        if descs._origins:
            descs._origins.release_tensors()

    def _deregister_tensors(self, descs: nixlRegDList, backends: int) -> None:
        _lib.check_process()
        keys, gone = _keys(descs), bytearray(descs.descCount())
        with _emptied([]) as refs, self._tensors_lock:
            try:
                _native.nixl_deregister(self._handle, descs._type, descs._rows, backends, gone)
            finally:
                keys = [key for key, is_gone in zip(keys, gone, strict=True) if is_gone and key in self._tensors]
                refs += self._forget(keys)
                keep_while_mapped(tuple(refs), _gpu_ranges(keys))

    def _keep(self, key: _Key, ref: StorageRef | None) -> tuple[Condition, ...]:
        """Keep a reference unless an earlier one covers it, and return the row's conditions."""
        if ref is None:
            return _NO_CONDITIONS
        earlier = self._tensors.get(key, ())
        for other in earlier:
            if other.covers(ref):
                return other.conditions
        self._tensors[key] = (*earlier, ref)
        return ref.conditions

    def _forget(self, keys: list[_Key]) -> list[StorageRef]:
        return [ref for key in keys for ref in self._tensors.pop(key, ())]

    def metadata(self, descs: nixlRegDList | None) -> bytes:
        kind, rows = (0, None) if descs is None else (descs._type, descs._rows)
        with OF_CALL:
            return _lib.take(_native.nixl_metadata(self._handle, kind, rows))

    def add_remote(self, metadata: bytes) -> bytes:
        with OF_METADATA:
            return _lib.take(_await(_native.nixl_add_remote(self._handle, metadata)))

    def remove_remote(self, name: str) -> None:
        if self._finalizer.alive:
            with OF_CALL:
                _native.nixl_remove_remote(self._handle, name)

    def check(self, name: str, descs: nixlXferDList) -> None:
        with OF_CALL:
            _native.nixl_check(self._handle, name, descs._type, descs._rows)

    def resolve(self, owner: str, kind: nixl_mem_t, rows: Any, strided: bool) -> int:
        with OF_CALL:
            return _native.nixl_list(self._handle, owner, kind, rows, strided)

    def notify(self, name: str | bytes, message: bytes) -> None:
        timeout = 0  # at first, which costs less
        try:
            while not _native.nixl_notify(self._handle, name, message, timeout):
                timeout = _SLICE_NS
        except ferry.Error as error:
            raise OF_CALL.translate(error) from None

    def send(self, address: str, label: str, metadata: bytes) -> None:
        with OF_CALL:
            _native.nixl_send(self._handle, address, label, metadata)

    def fetch(self, name: str, address: str, label: str) -> None:
        with OF_CALL:
            _native.nixl_fetch(self._handle, name, address, label)

    def withdraw(self, address: str) -> None:
        if self._finalizer.alive:
            with OF_CALL:
                _native.nixl_withdraw(self._handle, address)
