"""GPU memory that has been closed must not be freed while another process has it mapped."""

import _thread
from collections.abc import Iterable
from contextlib import suppress

from . import _native

_FOREVER = -1
_kept: dict[object, object] = {}


def keep_while_mapped(memory: object, ranges: Iterable[tuple[int, int]]) -> None:
    """Keeps a reference until peers have unmapped the closed regions at each address and size. It never waits."""
    key = object()
    _kept[key] = memory
    mapped = [(address, size) for address, size in ranges if not _native.wait_unmapped(address, size, 0)]
    if not mapped:
        del _kept[key]
        return
    # A finalizer may call this while threading holds its locks. At exit no thread starts, and the memory stays.
    with suppress(RuntimeError):
        _thread.start_new_thread(_drop_once_unmapped, (key, mapped))


def _drop_once_unmapped(key: object, ranges: list[tuple[int, int]]) -> None:
    for address, size in ranges:
        _native.wait_unmapped(address, size, _FOREVER)
    del _kept[key]
