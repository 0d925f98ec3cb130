"""Builds libferry and the module that calls it. The wheel serves every version of Python on one platform."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parents[2]
HAS_STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


class BuildWithLibrary(build_py):
    def run(self):
        super().run()
        if not (ROOT / "cmd" / "libferry").is_dir():
            raise SystemExit("ferry is built from a checkout of its whole repository")
        if not shutil.which("go"):
            raise SystemExit("building ferry needs Go and a C compiler, and go is not on PATH")
        package = Path("src" if self.editable_mode else self.build_lib, "ferry").resolve()
        # Go's build ID would differ between two installations of one C compiler.
        build = ["go", "build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid="]
        build += ["-o", package / "libferry.so", "./cmd/libferry"]
        cgo = os.environ | {"CGO_ENABLED": "1"}
        subprocess.run(build, cwd=ROOT, env=cgo, check=True)
        (package / "libferry.h").unlink(missing_ok=True)  # what cgo writes is not the interface
        (package / "include").mkdir(exist_ok=True)
        for header in ("ferry.h", "ferry_kernel.h"):
            shutil.copy(ROOT / "cmd" / "libferry" / header, package / "include")
        notices = subprocess.check_output([ROOT / ".ci" / "notices", "./cmd/libferry"], cwd=ROOT, env=cgo)
        (package / "THIRD_PARTY_NOTICES").write_bytes(notices)


native = Extension(
    "ferry._native",
    sources=sorted(map(str, Path("native").glob("*.c"))),
    depends=[*map(str, Path("native").glob("*.h")), *map(str, (ROOT / "cmd" / "libferry").glob("*.h"))],
    include_dirs=[str(ROOT / "cmd" / "libferry")],
    libraries=["dl"],
    extra_compile_args=["-fvisibility=hidden"],
    extra_link_args=["-s"],
    py_limited_api=HAS_STABLE_ABI,
)

setup(
    ext_modules=[native],
    cmdclass={"build_py": BuildWithLibrary},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if HAS_STABLE_ABI else {},
)
