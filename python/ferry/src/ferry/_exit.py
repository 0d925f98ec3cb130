"""Finalizers that run on collection, or else after the program's last atexit hook.

weakref.finalize runs its own from an atexit hook, and so before every hook that was registered earlier.
"""

import atexit
import weakref
from collections.abc import Callable
from typing import Any

_pending: dict["Finalizer", tuple[Callable[..., object], tuple[Any, ...]]] = {}


class Finalizer:
    """Calls a function once, when an object has been collected or the process exits."""

    def __init__(self, owner: object, function: Callable[..., object], *arguments: object) -> None:
        self._pending = _pending  # no global name can be relied on once Python is clearing its modules
        self._owner: object = weakref.ref(owner, self)
        _pending[self] = function, arguments

    def __call__(self, _: object = None) -> None:
        if call := self.detach():
            call[0](*call[1])

    @property
    def alive(self) -> bool:
        return self in self._pending

    def detach(self) -> tuple[Callable[..., object], tuple[Any, ...]] | None:
        """Cancels the call, and returns it if it was still to come."""
        self._owner = None
        return self._pending.pop(self, None)


class _LastHook:
    """Python drops its atexit hooks once it has called them all, and before it frees anything of the program's."""

    exiting = False  # or else they have been dropped by atexit._clear

    def __call__(self) -> None:
        self.exiting = True

    def __del__(self) -> None:
        if self.exiting:
            for finalizer in reversed(list(_pending)):
                finalizer()


def register() -> None:
    atexit.register(_LastHook())


register()
