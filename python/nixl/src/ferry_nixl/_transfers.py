"""The prepared lists and transfers that a nixlAgent keeps behind its handles."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass
from typing import NamedTuple

from ._core import Core
from ._enums import nixl_mem_t
from ._errors import failure, nixlBackendError, nixlNotPostedError, nixlRepostActiveError

# The model behind estimate_xfer_cost, which knows nothing of the path.
_LATENCY_US = 20
_BYTES_PER_US = 5000

# A caller that spins on a long transfer takes a core from it. So a poll that comes straight after the last one
# waits a little for the end.
_LONG_BYTES = 16 << 20
_STRAIGHT_AFTER_NS = 250_000
_SPIN_WAIT_NS = 8_000_000


@dataclass(frozen=True)
class nixlXferTelemetry:
    """The figures of a transfer's latest post. Times are in microseconds."""

    startTime: int = 0
    postDuration: int = 0
    xferDuration: int = 0
    totalBytes: int = 0
    descCount: int = 0


class _Resource:
    """Something of the library's, which is freed by release or on collection."""

    __slots__ = ("_core", "handle")

    def __init__(self, core: Core, handle: int) -> None:
        self._core, self.handle = core, handle

    def release(self) -> None:
        self._core.release(self.handle)
        self.handle = 0  # last, so that a second thread waits too

    def __del__(self) -> None:
        self.release()


class PreparedList(_Resource):
    """Descriptors that have been resolved. It keeps no copy of them."""

    __slots__ = ("mem_type", "owner")

    def __init__(self, core: Core, handle: int, owner: str, mem_type: nixl_mem_t) -> None:
        super().__init__(core, handle)
        self.owner, self.mem_type = owner, mem_type


class Shape(NamedTuple):
    backend: int
    size: int
    pairs: int
    is_local: bool
    is_storage: bool


class Transfer(_Resource):
    """A transfer, which can be posted again once it has ended. Releasing one in flight cancels it."""

    __slots__ = ("_message", "_polled_ns", "_post_ns", "_started_ns", "_unsent", "shape")

    def __init__(self, core: Core, handle: int, shape: Shape, message: bytes) -> None:
        super().__init__(core, handle)
        self.shape, self._message = shape, message
        self._started_ns = self._post_ns = self._polled_ns = 0
        self._unsent: list[bytes] = []  # a local transfer's notification, until a poll sees it succeed

    def post(self, message: bytes) -> None:
        began, message = time.monotonic_ns(), message or self._message
        if message and self.shape.is_storage:
            raise failure(nixlBackendError, "storage has no notifications")
        if self._started_ns and not self._has_ended():
            raise failure(nixlRepostActiveError, "the transfer is still in progress")
        self._core.start(self.handle, self.shape.is_local, b"" if self.shape.is_local else message)
        self._message, self._unsent = message, [message] if message and self.shape.is_local else []
        self._started_ns, self._post_ns = began, time.monotonic_ns() - began

    def _has_ended(self) -> bool:
        self._polled_ns = 0
        try:
            return self.poll()
        except Exception:  # how it ended does not matter
            return True

    def _posted(self) -> int:
        if not self._started_ns:
            raise failure(nixlNotPostedError, "the transfer has not been posted")
        return self.handle

    def poll(self) -> bool:
        spinning = self.shape.size >= _LONG_BYTES and time.monotonic_ns() - self._polled_ns < _STRAIGHT_AFTER_NS
        done = self._core.poll(self._posted(), self.shape.is_local, _SPIN_WAIT_NS if spinning else 0)
        self._polled_ns = 0 if done else time.monotonic_ns()
        if done and self._unsent:
            with contextlib.suppress(IndexError):  # another thread has sent it
                self._core.notify(self._core.name, self._unsent.pop())
        return done

    def telemetry(self) -> nixlXferTelemetry:
        post = max(self._post_ns // 1000, 1)  # engines divide by these
        took = max(self._core.elapsed_ns(self._posted()) // 1000, post)
        return nixlXferTelemetry(self._started_ns // 1000, post, took, self.shape.size, self.shape.pairs)

    def estimate_us(self) -> int:
        return _LATENCY_US + self.shape.size // _BYTES_PER_US
