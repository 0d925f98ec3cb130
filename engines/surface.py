"""Prints the public names of a package, with their values or parameters, as JSON: surface.py nixl|mooncake"""

import importlib
import inspect
import json
import re
import sys
import types

# NIXL's modules have what they import, and the variables of a loop, as attributes.
INCIDENTAL = {"Enum", "Optional", "Union", "TYPE_CHECKING", "annotations", "attr", "module", "sub_name", "submodules"}
INCIDENTAL |= {"detect_cuda_major", "importlib", "np", "os", "pickle", "sys"}


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_") and name not in INCIDENTAL]


def parameters(function):
    """Returns "name" or "name=default" for each, with "_" for one that has no name. Overloads give None."""
    function = inspect.unwrap(function)
    if inspect.isfunction(function) or isinstance(function, types.MethodDescriptorType):
        found = [
            ("_" if p.kind is p.POSITIONAL_ONLY else p.name, "" if p.default is p.empty else repr(p.default))
            for p in inspect.signature(function).parameters.values()
        ]
    elif "Overloaded function." in function.__doc__ or isinstance(function, types.WrapperDescriptorType):
        return None
    else:  # pybind11 has the signature only in the docstring
        listed = re.match(r"\w+\((.*)\) ->", function.__doc__)[1]
        found = re.findall(r"(\w+): .*?(?: = (.*?))?(?=, \w+: |$)", listed)
        found = [(re.sub(r"^arg\d+$", "_", name), default) for name, default in found]
    empty = {"()": "nothing", "[]": "nothing", "{}": "nothing", "None": "nothing", "('UCX',)": "['UCX']"}
    return [f"{name}={empty.get(default, default)}".rstrip("=") for name, default in found]


def describe(name, thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        yield name, [base.__name__ for base in thing.__bases__]
    elif inspect.isclass(thing) and hasattr(thing, "__members__"):
        yield name, {member: int(value.value) for member, value in thing.__members__.items()}
    elif inspect.isclass(thing) and thing is not int:
        yield name, "class"
        for method in ["__init__", *public(thing)]:
            if method == "__init__" and thing.__init__ is object.__init__:  # a compiled class of Ferry's
                signature = next(filter(None, (base.__text_signature__ for base in thing.__mro__)))
                yield f"{name}.{method}", re.findall(r"\w+", signature)
            elif inspect.isroutine(function := getattr(thing, method)):
                listed = parameters(function)
                yield f"{name}.{method}", listed and listed[1:]  # without self
    elif inspect.isroutine(thing):
        yield name, parameters(thing)
    elif inspect.ismodule(thing):
        yield name, "module"
    else:
        yield name, thing if isinstance(thing, dict) else str(thing) if name.isupper() else type(thing).__name__


def of_module(module):
    imported = importlib.import_module(module)
    described = (pair for name in public(imported) for pair in describe(name, getattr(imported, name)))
    return {f"{module}:{key}": value for key, value in described}


def of_instance(instance):
    return {f"{type(instance).__name__}().{name}": "attribute" for name in public(instance)}


def of_nixl():
    for package in ("nixl", "nixl_cu13"):
        for module in (package, *(f"{package}.{part}" for part in ("_api", "_bindings", "_utils", "logging"))):
            yield of_module(module)
    nixl = importlib.import_module("nixl")
    agent = nixl.nixl_agent("agent", nixl.nixl_agent_config(backends=[]))
    yield from map(of_instance, (agent, nixl.nixl_agent_config(), nixl.nixlAgentConfig(), nixl.nixlXferTelemetry()))


def of_mooncake():
    yield of_module("mooncake.engine")
    module = importlib.import_module("mooncake.engine")
    engine = module.TransferEngine()
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "") == 0
    yield from map(of_instance, (engine, module.TransferNotify()))


parts = {"nixl": of_nixl, "mooncake": of_mooncake}[sys.argv[1]]()
print("surface", json.dumps({name: value for part in parts for name, value in part.items()}))
