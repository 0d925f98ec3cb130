"""Passes libferry's log on to the logger `ferry`. It comes through a pipe, so Go never waits for the GIL."""

import atexit
import logging
import os
import re
import select
import threading
from contextlib import suppress

from ._exit import Finalizer

_LEVELS = {"DEBUG": logging.DEBUG, "INFO": logging.INFO, "WARN": logging.WARNING, "ERROR": logging.ERROR}
_LINE = re.compile(r'(?:time=\S+ )?level=(\w+) msg=(?:"((?:[^"\\]|\\.)*)"|(\S*))(.*)')

_logger = logging.getLogger("ferry")


class _Relay:
    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        os.set_blocking(self.writer, False)  # libferry counts what does not fit
        self._process = os.getpid()
        self._lock = threading.RLock()  # keeps the lines in order
        self._partial = b""
        with suppress(RuntimeError):  # if Python is exiting, when the hooks below do the work
            threading.Thread(target=self._run, name="ferry-log", daemon=True).start()
        atexit.register(self.flush)  # before logging closes its handlers
        Finalizer(self, self._end)  # and after the last agent has closed

    def _run(self) -> None:
        readable = select.poll()
        readable.register(self._reader, select.POLLIN)
        while readable.poll() == [(self._reader, select.POLLIN)]:
            self.flush()

    def _end(self) -> None:
        if os.getpid() == self._process:
            self._lock.acquire()  # for good, since Python aborts if a daemon thread has stderr's lock as it exits
            self.flush()

    def flush(self) -> None:
        if os.getpid() != self._process:  # the lines are the parent's
            return
        with self._lock, suppress(BlockingIOError):
            *lines, self._partial = (self._partial + os.read(self._reader, 1 << 20)).split(b"\n")
            for line in lines:
                _emit(line.decode(errors="replace"))


def _emit(line: str) -> None:
    if parts := _LINE.fullmatch(line):
        level, text = _LEVELS.get(parts[1], logging.ERROR), (parts[2] or parts[3] or "") + parts[4]
    else:
        level, text = logging.WARNING, line
    if _logger.hasHandlers() or level >= logging.WARNING:
        _logger.log(level, "%s", text)
    elif logging.lastResort and _logger.isEnabledFor(level):  # which by itself shows only warnings
        logging.lastResort.handle(_logger.makeRecord(_logger.name, level, "libferry", 0, "%s", (text,), None))


_relay: _Relay | None = None


def start() -> int:
    """Returns the descriptor that libferry is to write to."""
    global _relay
    _relay = _Relay()
    follow(os.environ.get("FERRY_LOG_LEVEL"))
    return _relay.writer


def follow(setting: str | None) -> None:
    """Lets through what FERRY_LOG_LEVEL asks for, unless the program has given the logger a level."""
    level = _LEVELS.get((setting or "").strip().upper(), logging.WARNING)
    if level < logging.WARNING and _logger.level == logging.NOTSET:
        _logger.setLevel(level)
