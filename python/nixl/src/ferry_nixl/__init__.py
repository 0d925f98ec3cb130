"""NIXL's Python API, implemented by Ferry. Programs import it as nixl. docs/guides/from-nixl.md says what differs."""

import sys

from . import _api, _bindings, _utils, logging
from ._bindings import *  # noqa: F403
from ._utils import *  # noqa: F403
from .logging import *  # noqa: F403

# isort: split
# It is last because _bindings has a nixl_thread_sync_t too, and NIXL exports this one.
from ._api import *  # type: ignore[assignment]  # noqa: F403


def _import_as(name: str) -> None:
    """Make this package, with its modules, the one that an import of the name gives."""
    # A thread that is waiting for this import keeps the module that it found, so that gets the names too.
    vars(sys.modules[name]).update((key, value) for key, value in globals().items() if not key.startswith("__"))
    sys.modules[name] = sys.modules[__name__]
    for module in (_api, _bindings, _utils, logging):
        sys.modules[module.__name__.replace(__name__, name, 1)] = module
