"""The calls of libferry, each with the exception that NIXL would raise."""

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import numpy.typing as npt
from ferry._exit import Finalizer
from ferry._tensors import Condition, StorageRef

import ferry
from ferry import _lib, _waiting

from . import _errors
from ._enums import nixl_mem_t
from ._errors import (
    nixlBackendError,
    nixlInvalidParamError,
    nixlMismatchError,
    nixlNotAllowedError,
    nixlNotFoundError,
    nixlRemoteDisconnectError,
    nixlRepostActiveError,
)
from ._lists import Rows, nixlRegDList, nixlXferDList
from ._signatures import SIGNATURES

_lib.SIGNATURES.update(SIGNATURES)

Indices = npt.NDArray[np.int64]
Side = tuple[int, Indices | None]  # a list, and which of its pieces; None is all
Meanings = Mapping[type[ferry.Error], type[Exception]]

# What an error means depends on the call. Any that is not named is the back end's.
_OF_SET_UP: Meanings = {}
_OF_TRANSFER: Meanings = {
    ferry.ClosedError: nixlNotFoundError,  # the memory has been deregistered, or the agent removed
    ferry.PeerLostError: nixlRemoteDisconnectError,
    ferry.ActiveError: nixlRepostActiveError,
    ferry.LimitError: nixlInvalidParamError,
}
# A peer refuses memory that it has deregistered. To engines, only this class says that no more bytes can arrive.
_OF_REMOTE_TRANSFER: Meanings = {**_OF_TRANSFER, ferry.RevokedError: nixlRemoteDisconnectError}
_OF_CALL: Meanings = {
    **_OF_TRANSFER,
    ferry.RangeError: nixlInvalidParamError,
    ferry.InvalidError: nixlInvalidParamError,
    ferry.NotFoundError: nixlNotFoundError,
    ferry.DeniedError: nixlNotAllowedError,
}
_OF_METADATA: Meanings = {**_OF_CALL, ferry.Error: nixlMismatchError, ferry.ExistsError: nixlNotAllowedError}

_SLICE_NS = 50_000_000  # of a wait, since Python runs its signal handlers only between calls
_NOTIFICATION_HEADER = struct.Struct("=II")
_NO_CONDITIONS = ((0, 0),) * 3
_Key = tuple[int, ...]  # a memory type, an address, a length and a device


def _failure(status: int, meanings: Meanings) -> Exception:
    return _translated(_lib.failure(status), meanings)


def _translated(error: ferry.Error, meanings: Meanings) -> Exception:
    return _errors.failure(meanings.get(type(error), nixlBackendError), str(error).removeprefix("ferry: "))


def _call(meanings: Meanings, name: str, *arguments: object) -> None:
    if status := _lib.attempt(name, *arguments):
        raise _failure(status, meanings)


def _make(meanings: Meanings, name: str, *arguments: object) -> int:
    handle = ctypes.c_uint64()
    _call(meanings, name, *arguments, ctypes.byref(handle))
    return handle.value


def _await(meanings: Meanings, name: str, *arguments: object) -> int:
    """Is _make for a function that starts a task. Ctrl-C ends the wait."""
    _lib.library()  # whose errors are not NIXL's
    try:
        return _waiting.Task(name, *arguments).result(None)
    except ferry.Error as error:
        raise _translated(error, meanings) from None


def _take(message: int) -> bytes:
    try:
        return _lib.data(message, _lib.DATA)
    finally:
        _release(message)


def _release(handle: int, kept: object = None, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
    """Close a handle. What is kept lives until then.

    By the time Python clears its modules every agent has been closed, and no global name can be relied on.
    """
    if handle and not exiting() and not _lib.forked():
        _lib.attempt("ferry_close", handle)


def _string(text: str | bytes) -> bytes:
    try:
        return _lib.string(text)
    except ferry.InvalidError:
        raise _errors.failure(nixlInvalidParamError, f"{text!r} has a zero byte") from None


def _strings(texts: Sequence[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(texts))(*map(_string, texts))


def _rows(kind: nixl_mem_t, rows: Rows) -> tuple[int, object, int]:
    return kind, rows.ctypes, len(rows)


@contextmanager
def _emptied(refs: list[StorageRef | None]) -> Iterator[list[StorageRef | None]]:
    """Drop the references at the end, even if a traceback keeps the list."""
    try:
        yield refs
    finally:
        refs.clear()


class Core:
    """An agent of the library's. It is closed on collection, or else after the program's last atexit hook."""

    def __init__(self, name: str, backend: str, networked: bool, listen_port: int | None) -> None:
        if listen_port is not None and not 0 <= listen_port < 1 << 16:
            raise _errors.failure(nixlInvalidParamError, f"there is no port {listen_port}")
        port = -1 if listen_port is None else listen_port
        self.name = name
        # A tensor is referenced from before the call that registers it until after the one that undoes the last
        # registration of its row, so Ctrl-C can only leak it. The lock keeps another thread from coming in between.
        # References are made and dropped outside it, since they have a lock of their own and may run destructors.
        self._tensors: dict[
            _Key, tuple[StorageRef, ...]
        ] = {}  # one for each storage that has been registered as that row
        self._tensors_lock = threading.RLock()  # since a destructor may deregister
        self._handle = _await(_OF_SET_UP, "ferry_nixl_new", _string(name), _string(backend), networked, port)
        self._finalizer = Finalizer(self, _release, self._handle, self._tensors)

    release = staticmethod(_release)
    check_process = staticmethod(_lib.library)  # which raises in a forked child

    def _tear_down(self, name: str, *arguments: object) -> None:
        """Call a function that engines leave to destructors, which may run after the agent has been closed."""
        if self._finalizer.alive:
            _call(_OF_CALL, name, self._handle, *arguments)

    def listen(self) -> None:
        _await(_OF_SET_UP, "ferry_nixl_listen", self._handle)

    def use_bucket(self, settings: list[bytes]) -> None:
        _call(_OF_SET_UP, "ferry_nixl_use_bucket", self._handle, _strings(settings), len(settings))

    def object_sizes(self, keys: list[bytes]) -> list[int]:
        packed = _take(_await(_OF_SET_UP, "ferry_nixl_object_sizes", self._handle, _strings(keys), len(keys)))
        return list(memoryview(packed).cast("q"))

    def register(self, descs: nixlRegDList, texts: list[bytes] | None, backends: int) -> None:
        kind, rows = descs.getType(), descs.rows
        arguments = self._handle, *_rows(kind, rows), None if texts is None else _strings(texts)
        if not descs._origins:
            return _call(_OF_SET_UP, "ferry_nixl_register", *arguments, None, backends)

        self.check_process()  # first, since a fork may have come while another thread held the lock
        keys = [(kind, *row) for row in rows.tolist()]
        with _emptied(descs._origins.reference([key[1:] for key in keys])) as refs, self._tensors_lock:
            before = {key: self._tensors.get(key, ()) for key in keys}
            conditions = np.array([*map(self._keep, keys, refs)], np.uint64)
            if status := _lib.attempt("ferry_nixl_register", *arguments, conditions.ctypes, backends):
                error = _failure(status, _OF_SET_UP)
                self._tensors.update(before)
                self._forget([key for key, earlier in before.items() if not earlier])
                raise error
        descs._origins.release_tensors()

    def deregister(self, descs: nixlRegDList, backends: int) -> None:
        kind, rows = descs.getType(), descs.rows
        gone = np.zeros(len(rows), np.bool_)
        arguments = *_rows(kind, rows), backends, gone.ctypes
        if kind not in (nixl_mem_t.DRAM_SEG, nixl_mem_t.VRAM_SEG):
            return self._tear_down("ferry_nixl_deregister", *arguments)

        self.check_process()
        with _emptied([]) as refs, self._tensors_lock:
            try:
                self._tear_down("ferry_nixl_deregister", *arguments)
            finally:
                refs += self._forget([(kind, *row) for row in rows[gone].tolist()] if self._tensors else [])
        descs._origins.release_tensors()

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

    def metadata(self, kind: nixl_mem_t, rows: Rows | None) -> bytes:
        chosen = (kind, None, -1) if rows is None else _rows(kind, rows)
        return _take(_make(_OF_CALL, "ferry_nixl_metadata", self._handle, *chosen))

    def add_remote(self, metadata: bytes) -> bytes:
        return _take(_await(_OF_METADATA, "ferry_nixl_add_remote", self._handle, metadata, len(metadata)))

    def remove_remote(self, name: str) -> None:
        self._tear_down("ferry_nixl_remove_remote", _string(name))

    def check(self, name: str, descs: nixlXferDList) -> None:
        _call(_OF_CALL, "ferry_nixl_check", self._handle, _string(name), *_rows(descs.getType(), descs.rows))

    def resolve(self, owner: str, kind: nixl_mem_t, rows: Rows) -> int:
        function = "ferry_nixl_strided_list" if rows.shape[1] == 5 else "ferry_nixl_list"
        return _make(_OF_CALL, function, self._handle, _string(owner), *_rows(kind, rows))

    def prepare(self, dst: Side, src: Side) -> tuple[int, int]:
        """Return a request and its bytes. The sides have the same number of indices, or neither has any."""
        size, count = ctypes.c_int64(), 0 if dst[1] is None else len(dst[1])
        sides = [value for pieces, picks in (dst, src) for value in (pieces, None if picks is None else picks.ctypes)]
        return _make(_OF_CALL, "ferry_nixl_prepare", self._handle, *sides, count, ctypes.byref(size)), size.value

    def start(self, request: int, is_local: bool, message: bytes) -> None:
        options = ctypes.byref(_lib.CopyOptions(message, len(message))) if message else None
        _call(_OF_TRANSFER if is_local else _OF_REMOTE_TRANSFER, "ferry_start", request, options)

    def poll(self, request: int, is_local: bool, timeout_ns: int) -> bool:
        status = _lib.attempt("ferry_nixl_wait", request, timeout_ns)
        if status > _lib.PENDING:
            raise _failure(status, _OF_TRANSFER if is_local else _OF_REMOTE_TRANSFER)
        return status == _lib.OK

    def elapsed_ns(self, request: int) -> int:
        return _make(_OF_CALL, "ferry_get_number", request, _lib.ELAPSED)

    def notify(self, name: str, message: bytes) -> None:
        arguments = self._handle, _string(name), message, len(message), _SLICE_NS
        while (status := _lib.attempt("ferry_nixl_notify", *arguments)) == _lib.PENDING:
            pass
        if status:
            raise _failure(status, _OF_CALL)

    def notifications(self, into: dict[str, list[bytes]]) -> dict[str, list[bytes]]:
        message = _make(_OF_CALL, "ferry_nixl_notifications", self._handle)
        packed, at = _take(message) if message else b"", 0
        while at < len(packed):
            name_length, length = _NOTIFICATION_HEADER.unpack_from(packed, at)
            name = at + _NOTIFICATION_HEADER.size
            data, at = name + name_length, name + name_length + length
            into.setdefault(packed[name:data].decode(errors="replace"), []).append(packed[data:at])
        return into

    def send(self, address: str, label: str, metadata: bytes) -> None:
        _call(_OF_CALL, "ferry_nixl_send", self._handle, _string(address), _string(label), metadata, len(metadata))

    def fetch(self, name: str, address: str, label: str) -> None:
        _call(_OF_CALL, "ferry_nixl_fetch", self._handle, _string(name), _string(address), _string(label))

    def withdraw(self, address: str) -> None:
        self._tear_down("ferry_nixl_withdraw", _string(address))
