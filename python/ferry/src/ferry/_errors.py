"""An exception for each status of ferry.h."""

import builtins
import copyreg
import functools
import os
from typing import Any, cast


class Error(Exception):
    """The base of Ferry's exceptions. Its text names the operation, the peer or store, and the cause.

    One that a system call has caused is also the OSError for its errno, such as FileNotFoundError.
    """


class ClosedError(Error):
    """This process has closed the agent, region, share, peer or request."""


class RangeError(Error, ValueError):
    """A range, index, size or duration is out of bounds, or two lists cannot be used together."""


class DeniedError(Error):
    """A credential is bad or stale, or the access was not given."""


class NotFoundError(Error):
    """No share, agent, file, object or bucket has that name."""


class ExistsError(Error):
    """The name is in use."""


class RevokedError(Error):
    """The share has expired or its owner has closed it, or the object has been replaced."""


class PeerLostError(Error, ConnectionError):
    """The peer cannot be reached or has gone, or the connection broke under the call."""


class ActiveError(Error):
    """The request's previous transfer has not ended."""


class LimitError(Error):
    """Input is past a stated limit."""


class CancelledError(Error):
    """Request.cancel has ended the transfer. This is not asyncio's, which would end the task that saw it."""


class TimeoutError(Error, builtins.TimeoutError):
    """The time ran out."""


class InvalidError(Error, ValueError):
    """An argument or a setting is not valid."""


class MismatchError(Error, ValueError):
    """The ranks of a group have asked for different collectives."""


class TornError(Error):
    """An update of weights has failed midway, and the tensors hold parts of two versions. Another update mends them."""


class ForkError(Error):
    """This process was forked from one that had loaded libferry, which cannot run in it."""


_BY_STATUS: dict[int, type[Error]] = {
    1: TimeoutError,
    2: ClosedError,
    3: RangeError,
    4: DeniedError,
    5: NotFoundError,
    6: ExistsError,
    7: RevokedError,
    8: PeerLostError,
    9: ActiveError,
    10: LimitError,
    11: CancelledError,
    12: TimeoutError,
    13: ClosedError,  # closing is the only way in which a handle of this package's goes bad
    14: InvalidError,
    16: MismatchError,
    17: TornError,
}


def of_status(status: int, text: str) -> Error:
    kind = _BY_STATUS.get(status, Error)
    return kind(text.replace("ferry: bad handle:", "ferry: closed:", 1) if kind is ClosedError else text)


def of_call(status: int, text: bytes, number: int, path: bytes) -> Error:
    """Returns the exception of a call that has failed. It is an OSError too if a system call was the cause."""
    error = of_status(status, text.decode(errors="replace"))
    if not number or isinstance(error, OSError):
        return error
    return _with_errno(error, number, os.fsdecode(path) or None)


def of_fork() -> Error:
    return ForkError(
        "ferry: this process was forked after its parent had made an agent, and cannot use Ferry; "
        'fork before the first agent, or use the "spawn" start method'
    )


def kind_of(error: Error) -> type[Error]:
    """Returns the class of its status."""
    kind: type = type(error)
    return kind.parts[0] if isinstance(kind, _Combination) else type(error)


class _SystemCallError(OSError):
    """The OSError half of an exception of Ferry's. It keeps Ferry's text, which says more."""

    _text = ""

    def __str__(self) -> str:
        return self._text or super().__str__()


class _Combination(type):
    """The type of the classes that _both makes. They have no name to import, so pickle has _both make them again."""

    parts: tuple[type[Error], type[OSError]]


@functools.cache
def _both(kind: type[Error], builtin: type[OSError]) -> Any:
    """A traceback shows the name of the built-in class, since that is one that a program can catch."""
    bases = (_SystemCallError, kind) if builtin is OSError else (_SystemCallError, builtin, kind)
    members = {"__module__": builtin.__module__, "__doc__": builtin.__doc__, "parts": (kind, builtin)}
    return _Combination(builtin.__name__, bases, members)


copyreg.pickle(_Combination, lambda combination: (_both, combination.parts))


def _with_errno(plain: Error, number: int, filename: str | None) -> Error:
    """Returns an exception that is both the given one and the OSError for an errno."""
    kinds: tuple[Any, Any] = type(plain), type(OSError(number, ""))
    error = _both(*kinds)(number, os.strerror(number), filename)
    error._text = str(plain)
    return cast(Error, error)
