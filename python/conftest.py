"""Has the tests of every distribution here run on the checkout's source, and on what is compiled from it."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = [str(source) for source in sorted(HERE.glob("*/src"))]
sys.path[:0] = SOURCES  # now, since the other conftest files are imported before any hook is called


def build_native() -> None:
    """Compiles ferry._native beside its stub. It is renamed into place, as another run may be using the old one."""
    built = HERE / "ferry" / "src" / "ferry" / "_native.abi3.so"
    fresh = built.with_name(f"{os.getpid()}.abi3.so")
    command = ["cc", "-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", "-fvisibility=hidden", "-o", fresh]
    command += ["-I", HERE.parent / "cmd" / "libferry", "-isystem", sysconfig.get_path("include")]
    subprocess.run([*command, *sorted(HERE.glob("ferry/native/*.c")), "-ldl"], check=True)
    fresh.replace(built)


build_native()  # now too


def pytest_configure() -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(SOURCES)  # for the processes that tests start

    library = os.environ.get("FERRY_LIBRARY")
    if not library:
        library = str(HERE / "ferry" / "build" / "libferry.so")
        subprocess.run(
            ["go", "build", "-buildmode=c-shared", "-trimpath", "-ldflags=-w", "-o", library, "./cmd/libferry"],
            cwd=HERE.parent,
            check=True,
        )

    # Nothing of the user's may point a test at another host.
    for name in list(os.environ):
        if name.startswith(("FERRY_", "NIXL_", "AWS_", "AZURE_")) and not name.startswith("FERRY_TEST_"):
            del os.environ[name]
    os.environ.update(FERRY_LIBRARY=library, FERRY_LISTEN="127.0.0.1:0", AWS_EC2_METADATA_DISABLED="true")
