"""Python environments that hold an engine."""

import os
import re
import subprocess
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FERRY_IN_USE = re.compile(r"Ferry \d\S* is in use in place of (NIXL|Mooncake)")


def prepared(name: str) -> Path:
    """Returns something that .ci/engines has prepared, such as "wheels" or "environments/vllm"."""
    return Path(os.environ["ENGINES_WORK"], name).resolve(strict=True)


class Environment:
    """A new virtual environment over a cached one. Like an engine's image, it starts with NVIDIA's NIXL.

    Its programs use the library, which is "NIXL" or "Mooncake", or else Ferry in place of that.
    """

    def __init__(self, name: str, directory: Path, library: str = "NIXL") -> None:
        base = prepared(f"environments/{name}")
        self.bin = directory / "bin"
        self.python = self.bin / "python"
        self.library, self.ferry = library, False
        venv = ["-m", "venv", "--system-site-packages", "--without-pip"]
        subprocess.run([base / "bin/python", *venv, directory], check=True)

        # A command such as vllm or pip names its interpreter, and the cached one would never see Ferry.
        interpreter = re.compile(re.escape(bytes(base / "bin/python")) + rb"[\d.]*")
        for command in (base / "bin").iterdir():
            if command.is_file() and (text := command.read_bytes()).startswith(b"#!") and interpreter.search(text):
                (self.bin / command.name).write_bytes(interpreter.sub(bytes(self.python), text))
                (self.bin / command.name).chmod(0o755)

    @property
    def variables(self) -> dict[str, str]:
        """What activating it would set."""
        return {"PATH": f"{self.bin}:{os.environ['PATH']}", "VIRTUAL_ENV": str(self.bin.parent)}

    @property
    def s3_variables(self) -> dict[str, str]:
        """What a program needs for the OBJ back end. NVIDIA's links to libraries that its wheel lacks."""
        if self.ferry:
            return {}
        libraries = prepared("cuobjclient") / "lib"
        return {"LD_PRELOAD": f"{libraries}/libcufile.so.0:{libraries}/libcuobjclient.so.1"}

    def install_mooncake(self) -> None:
        """Installs Mooncake's own wheel."""
        wheels = (prepared("environments/mooncake") / "wheels").glob("*.whl")
        subprocess.run([self.bin / "pip", "install", "--no-deps", "--ignore-installed", *wheels], check=True)

    def switch_to_ferry(self) -> None:
        install = ["install", "--no-index", "--find-links", str(prepared("wheels")), f"ferry-{self.library.lower()}"]
        subprocess.run([self.bin / "pip", *install], check=True)
        self.ferry = True

    def check_library(self, log: str) -> None:
        """Checks that a program of this environment ran on Ferry, or with --nixl that it did not."""
        on_ferry = self.library in FERRY_IN_USE.findall(log)
        assert on_ferry == self.ferry, f"it did not run on {'Ferry' if self.ferry else self.library}"
