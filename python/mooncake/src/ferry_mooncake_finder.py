"""Puts Ferry's mooncake ahead of Mooncake's.

That is a module and Mooncake's is a directory, so the two distributions share no file, and installing or removing one
never damages the other. A directory would win an import, though, so a .pth file imports this as Python starts.
It imports nothing that Python has not loaded by then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "mooncake":
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, os.path.join(os.path.dirname(__file__), "mooncake.py"))


sys.meta_path.insert(0, Finder())
