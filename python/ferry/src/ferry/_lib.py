"""Loads libferry, and converts what goes to it and comes from it."""

import functools
import operator
import os
from pathlib import Path
from typing import SupportsIndex

from . import _errors, _exit, _log, _native


def check_process() -> None:
    """Raises in a child that was forked after libferry was loaded."""
    if _native.forked():
        raise _errors.of_fork()


def load() -> None:
    """Comes before any call that takes no handle."""
    check_process()
    _load()


@functools.cache
def _load() -> None:
    try:
        _native.load(os.fsencode(os.environ.get("FERRY_LIBRARY") or Path(__file__).with_name("libferry.so")))
    except OSError as cause:
        raise _errors.Error(f"ferry: cannot load libferry: {cause}; install the wheel, or set FERRY_LIBRARY") from None
    _exit.register()  # again, since multiprocessing clears the hooks in the children that it forks
    _native.log_to(_log.start(), "debug")  # the logger's level decides


def text(handle: int, which: int) -> str:
    return _native.get_bytes(handle, which).decode(errors="replace")


def take(message: int) -> bytes:
    """Returns a message's bytes, and closes it."""
    try:
        return _native.get_bytes(message, _native.DATA)
    finally:
        _native.close(message)


def encoded(value: str | bytes) -> bytes:
    if not isinstance(value, str | bytes):
        raise TypeError(f"ferry: expected a str, not {type(value).__name__}")
    return value.encode() if isinstance(value, str) else value


def int64(value: SupportsIndex) -> int:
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
