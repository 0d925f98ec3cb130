"""Puts Ferry's nixl, nixl_cu12 and nixl_cu13 ahead of NVIDIA's.

Those are modules and NVIDIA's are directories, so the two distributions share no file, and installing or removing one
never damages the other. A directory would win an import, though, so a .pth file imports this as Python starts.
It imports nothing that Python has not loaded by then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder

_NAMES = ("nixl", "nixl_cu12", "nixl_cu13")
_HERE = os.path.dirname(__file__)


class Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in _NAMES:
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, os.path.join(_HERE, name + ".py"))

    def find_distributions(self, context: "DistributionFinder.Context") -> "Iterable[Distribution]":
        """Answer for NIXL's distributions, so that an engine checks the version of what it will import.

        Installers search one directory at a time, and so see what is really there.
        """
        if context.path is not sys.path or (context.name or "").lower().replace("-", "_") not in _NAMES:
            return ()
        from importlib.metadata import distributions

        return distributions(name="ferry-nixl", path=[_HERE])


sys.meta_path.insert(0, Finder())
