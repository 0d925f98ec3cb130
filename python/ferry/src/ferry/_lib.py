"""Loads libferry, and calls it. ctypes releases the GIL in every call."""

import ctypes
import functools
import operator
import os
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, SupportsIndex

from . import _errors, _exit, _log

# The constants of ferry.h.
OK, PENDING, BAD_HANDLE = 0, 1, 13
SIZE, PIECES, ADDRESS, IDENTITY, MOVED, ELAPSED, KIND, MISSED, CAUSE, ENCRYPTED = range(1, 11)
NAME, LISTENING, TICKET, PATH, FALLBACK, DATA, REASON = range(101, 108)
READ, WRITE, CREATE, DIRECT = 1, 2, 4, 8
NOTIFICATION_INBOX, EVENT_INBOX, BOTH_INBOXES = 1, 2, 3
NOTIFICATION = 0
AFTER_STREAM, AFTER_EVENT = 1, 2

_HANDLE, _POINTER = c_uint64, c_void_p
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ferry_close": (_HANDLE,),
    "ferry_begin_close": (_HANDLE, _POINTER),
    "ferry_get_number": (_HANDLE, c_int32, _POINTER),
    "ferry_get_text": (_HANDLE, c_int32, _POINTER, c_int64, _POINTER),
    "ferry_wait": (_HANDLE, c_int64),
    "ferry_cancel": (_HANDLE,),
    "ferry_finish": (_HANDLE, c_int64, _POINTER),
    "ferry_queue_new": (_POINTER, _POINTER),
    "ferry_queue_watch": (_HANDLE, _HANDLE),
    "ferry_queue_take": (_HANDLE, _POINTER, c_int64, _POINTER),
    "ferry_agent_new": (_POINTER, _POINTER, _POINTER),
    "ferry_begin_agent_new": (_POINTER, _POINTER, _POINTER),
    "ferry_log_to": (c_int32, _POINTER),
    "ferry_alloc": (_HANDLE, c_int64, _POINTER),
    "ferry_register": (_HANDLE, _POINTER, c_int64, c_uint32, _POINTER),
    "ferry_register_cuda": (_HANDLE, c_uint64, c_int64, c_uint32, _POINTER),
    "ferry_region_require": (_HANDLE, _POINTER, c_int64),
    "ferry_open_file": (_HANDLE, _POINTER, c_int64, c_uint32, _POINTER),
    "ferry_sync": (_HANDLE,),
    "ferry_begin_open_file": (_HANDLE, _POINTER, c_int64, c_uint32, _POINTER),
    "ferry_begin_sync": (_HANDLE, _POINTER),
    "ferry_bucket_new": (_POINTER, _POINTER, _POINTER),
    "ferry_open_object": (_HANDLE, _HANDLE, _POINTER, c_int64, _POINTER),
    "ferry_list_strided": (_HANDLE, c_int64, c_int64, c_int64, c_int64, _POINTER),
    "ferry_list_blocks": (_HANDLE, c_int64, _POINTER),
    "ferry_list_ranges": (_HANDLE, _POINTER, c_int64, _POINTER),
    "ferry_list_pick": (_HANDLE, _POINTER, c_int64, _POINTER),
    "ferry_list_slice": (_HANDLE, c_int64, c_int64, _POINTER),
    "ferry_list_concat": (_POINTER, c_int64, _POINTER),
    "ferry_share_new": (_HANDLE, _HANDLE, c_uint32, _POINTER, _POINTER),
    "ferry_share_renew": (_HANDLE, c_int64),
    "ferry_connect": (_HANDLE, _POINTER, _POINTER),
    "ferry_peers": (_HANDLE, _POINTER, c_int64, _POINTER),
    "ferry_open_share": (_HANDLE, _POINTER, _POINTER),
    "ferry_await_share": (_HANDLE, _POINTER, _POINTER),
    "ferry_notify": (_HANDLE, _POINTER, c_int64, _POINTER),
    "ferry_disconnect": (_HANDLE,),
    "ferry_receive": (_HANDLE, c_int32, c_int64, _POINTER, _POINTER),
    "ferry_expect": (_HANDLE, c_int32, _POINTER),
    "ferry_copy": (_HANDLE, _HANDLE, _HANDLE, _POINTER, c_int64),
    "ferry_prepare": (_HANDLE, _HANDLE, _HANDLE, _POINTER),
    "ferry_start": (_HANDLE, _POINTER),
}


class _Options(ctypes.Structure):
    def __init__(self, *fields: object) -> None:
        super().__init__(ctypes.sizeof(self), *fields)


class AgentOptions(_Options):
    _fields_ = (
        ("size", c_uint64),
        ("settings", ctypes.POINTER(c_char_p)),
        ("setting_count", c_int64),
        ("peer_timeout", c_int64),
    )


class BucketOptions(_Options):
    _fields_ = (
        ("size", c_uint64),
        ("endpoint", c_char_p),
        ("part_size", c_int64),
        ("concurrency", c_int64),
        ("virtual_hosts", c_int32),
        ("checksums", c_int32),
    )


class ShareOptions(_Options):
    _fields_ = (("size", c_uint64), ("name", c_char_p), ("ttl", c_int64))


class CopyOptions(_Options):
    _fields_ = (
        ("size", c_uint64),
        ("notify", c_char_p),
        ("notify_length", c_int64),
        ("after_kind", c_int64),
        ("after", c_uint64),
        ("after_region", c_uint64),
    )


_loaded_in: int | None = None  # a process's ID


def forked() -> bool:
    """Reports whether libferry was loaded before a fork. Go's threads are then gone, and any call could hang."""
    return _loaded_in is not None and _loaded_in != os.getpid()


@functools.cache
def _load() -> ctypes.CDLL:
    global _loaded_in
    path = os.environ.get("FERRY_LIBRARY") or Path(__file__).with_name("libferry.so")
    _loaded_in = os.getpid()  # first, in case another thread forks meanwhile
    try:
        loaded = ctypes.CDLL(str(path))
        loaded.ferry_error.restype = loaded.ferry_error_path.restype = c_char_p
    except (OSError, AttributeError) as cause:
        _loaded_in = None
        raise _errors.Error(f"ferry: cannot load libferry: {cause}; install the wheel, or set FERRY_LIBRARY") from None
    _exit.register()  # again, since multiprocessing clears the hooks in the children that it forks
    loaded.ferry_log_to(_log.start(), b"debug")  # the logger's level decides
    return loaded


def library() -> ctypes.CDLL:
    if forked():
        raise _errors.ForkError(
            "ferry: this process was forked after its parent had made an agent, and cannot use Ferry; "
            'fork before the first agent, or use the "spawn" start method'
        )
    return _load()


@functools.cache
def _function(name: str) -> Callable[..., int]:
    function = _load()[name]
    function.argtypes, function.restype = SIGNATURES[name], c_int32
    return function


def attempt(name: str, *arguments: object) -> int:
    """Calls a function of SIGNATURES, and returns its status."""
    library()
    return _function(name)(*arguments)


def failure(status: int) -> _errors.Error:
    """Returns the exception for the status that this thread has just been given, of exactly that status's class."""
    return _errors.of_status(status, _load().ferry_error().decode(errors="replace"))


def exception(status: int) -> _errors.Error:
    """Is failure, and an OSError too if a system call was the cause."""
    number, path = _load().ferry_errno(), _load().ferry_error_path()
    error = failure(status)
    if not number or isinstance(error, OSError):
        return error
    return _errors.with_errno(error, number, os.fsdecode(path) or None)


def call(name: str, *arguments: object) -> None:
    if status := attempt(name, *arguments):
        raise exception(status)


def make(name: str, *arguments: object) -> int:
    """Calls a function whose last parameter is where a new handle goes."""
    handle = c_uint64()
    call(name, *arguments, byref(handle))
    return handle.value


def number(handle: int, which: int) -> int:
    value = c_int64()
    call("ferry_get_number", handle, which, byref(value))
    return value.value


def data(handle: int, which: int) -> bytes:
    length = c_int64(255)
    while True:
        buffer = ctypes.create_string_buffer(length.value + 1)
        call("ferry_get_text", handle, which, buffer, len(buffer), byref(length))
        if length.value < len(buffer):
            return ctypes.string_at(buffer, length.value)


def text(handle: int, which: int) -> str:
    return data(handle, which).decode(errors="replace")


def string(value: str | bytes) -> bytes:
    """Makes a C string, which a zero byte would cut short."""
    if not isinstance(value, str | bytes):
        raise TypeError(f"ferry: expected a str, not {type(value).__name__}")
    encoded = value.encode() if isinstance(value, str) else value
    if b"\0" in encoded:
        raise _errors.InvalidError("ferry: a name, path or setting cannot hold a zero byte")
    return encoded


def int64(value: SupportsIndex) -> int:
    """Checks a number, of which ctypes would silently keep the low bits."""
    whole = operator.index(value)
    if not -(1 << 63) <= whole < 1 << 63:
        raise _errors.RangeError(f"ferry: {whole} does not fit in 64 bits")
    return whole


def duration(seconds: float | None) -> int:
    """Makes the nanoseconds of an option, where zero stands for None."""
    if seconds is None:
        return 0
    if not seconds > 0:
        raise _errors.RangeError(f"ferry: a duration of {seconds} seconds is not positive")
    return max(1, int(min(seconds * 1e9, 1 << 62)))
