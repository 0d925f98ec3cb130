"""What help() and the tools of packaging see."""

import ast
import enum
import inspect
import shutil
import subprocess
import sys

import pytest

import ferry

PUBLIC = {name: getattr(ferry, name) for name in ferry.__all__}
PUBLIC_TOO = {f"weights.{name}": getattr(ferry.weights, name) for name in ferry.weights.__all__}


def test_all_lists_every_public_name():
    names = {name for name in vars(ferry) if not name.startswith("_")}
    assert names - {"vllm"} == set(PUBLIC)  # the plug-in is there once another test has imported it


@pytest.mark.parametrize("name", PUBLIC | PUBLIC_TOO)
def test_all_that_is_public_has_a_docstring(name):
    public = (PUBLIC | PUBLIC_TOO)[name]
    public = type(public) if isinstance(public, enum.Enum) else public
    # Dataclasses, named tuples and enums make up one of their own, so this looks in the source.
    assert public.__doc__
    assert f'"""{public.__doc__.splitlines()[0]}' in "".join(map(inspect.getsource, modules()))
    if not inspect.isclass(public):
        return
    fields = {*getattr(public, "__members__", ()), *inspect.get_annotations(public)}
    for field in fields:
        assert field.startswith("_") or f" {field}: " in public.__doc__, field
    for owner in public.__mro__:
        if owner.__module__.startswith("ferry"):
            for attribute, value in vars(owner).items():
                assert attribute.startswith("_") or attribute in fields or value.__doc__, attribute


def test_the_stub_has_the_names_of_the_compiled_module(root):
    stub = ast.parse((root / "python/ferry/src/ferry/_native.pyi").read_text()).body
    names = {node.name for node in stub if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    names |= {node.target.id for node in stub if isinstance(node, ast.AnnAssign) and node.value is None}
    assert names == {name for name in vars(ferry._native) if not name.startswith("_")}


def modules():
    return [module for name, module in sys.modules.items() if name.startswith("ferry.") and name != "ferry._native"]


def test_the_version_is_that_of_the_distribution(root, tmp_path, setuptools):
    project = shutil.copytree(root / "python/ferry", tmp_path / "ferry", ignore=shutil.ignore_patterns("build", "*.so"))
    asked = subprocess.run([sys.executable, "setup.py", "--version"], cwd=project, capture_output=True, text=True)
    assert asked.stdout.splitlines()[-1:] == [ferry.__version__], asked.stderr
