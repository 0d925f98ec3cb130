"""GPU memory that has been closed must not be freed while another process has it mapped."""

import _thread
from contextlib import suppress

from . import _native

_FOREVER = -1
_kept: dict[object, object] = {}


def keep_while_mapped(memory: object) -> None:
    """Keeps a reference until peers have unmapped all that has been closed so far. It never waits for them."""
    key = object()
    _kept[key] = memory
    if _native.wait_unmapped(0):
        del _kept[key]
        return
    # A finalizer may call this while threading holds its locks. At exit no thread starts, and the memory stays.
    with suppress(RuntimeError):
        _thread.start_new_thread(_drop_once_unmapped, (key,))


def _drop_once_unmapped(key: object) -> None:
    _native.wait_unmapped(_FOREVER)
    del _kept[key]
