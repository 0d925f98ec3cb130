"""NIXL's back ends. Ferry has one engine, so a name decides little but which memory types may be used."""

import os
import re
from typing import NamedTuple

from ._enums import nixl_mem_t
from ._errors import failure, nixlNotFoundError

DRAM, VRAM, BLOCK, OBJ, FILE = nixl_mem_t


class Plugin(NamedTuple):
    types: tuple[nixl_mem_t, ...]
    networked: bool = False
    params: tuple[str, ...] = ()  # those that have an effect
    threads_param: str = ""  # where NIXL puts num_threads

    def type_names(self) -> list[str]:
        return [kind.name for kind in self.types]

    def takes(self, types: tuple[nixl_mem_t, ...], networked: bool) -> bool:
        return self.networked >= networked and all(kind in self.types for kind in types)


_NETWORK = Plugin((DRAM, VRAM), networked=True)
_BUCKET_PARAMS = (
    "bucket",
    "endpoint_override",
    "scheme",
    "region",
    "access_key",
    "secret_key",
    "session_token",
    "ca_bundle",
    "use_virtual_addressing",
    "req_checksum",
    "resp_checksum",
    "concurrency",
    "throughput_target_gbps",
)
# AZURE_BLOB's parameters, and the variables that stand in for them.
_AZURE_PARAMS = {
    "account_url": "AZURE_STORAGE_ACCOUNT_URL",
    "container_name": "AZURE_STORAGE_CONTAINER_NAME",
    "connection_string": "AZURE_STORAGE_CONNECTION_STRING",
    "ca_bundle": "AZURE_CA_BUNDLE",
    "concurrency": "",
}
_DEVICE_LINE = r"^\s*(\d+)\s+([FKN])\s+(\S)\s+(\S)\s+(\S+)[ \t]*([^\s#]*)"

PLUGINS = {
    "UCX": _NETWORK._replace(threads_param="num_threads"),
    "LIBFABRIC": _NETWORK._replace(threads_param="num_threads"),
    "Mooncake": _NETWORK,
    "MOONCAKE": _NETWORK,
    "UCCL": _NETWORK._replace(threads_param="num_cpus"),
    "GPUNETIO": _NETWORK,
    "POSIX": Plugin((DRAM, FILE)),
    "GDS": Plugin((DRAM, VRAM, FILE)),
    "GDS_MT": Plugin((DRAM, VRAM, FILE), threads_param="thread_count"),
    "HF3FS": Plugin((DRAM, FILE)),
    "GUSLI": Plugin((DRAM, BLOCK), params=("config_file", "client_name", "max_num_simultaneous_requests")),
    "OBJ": Plugin((DRAM, VRAM, OBJ), params=_BUCKET_PARAMS, threads_param="num_threads"),
    "AZURE_BLOB": Plugin((DRAM, VRAM, OBJ), params=tuple(_AZURE_PARAMS)),
}


def plugin_named(name: str) -> Plugin:
    if name not in PLUGINS:
        raise failure(nixlNotFoundError, f"Ferry has nothing in the place of back end {name!r}")
    return PLUGINS[name]


def bit_of(name: str) -> int:
    """Return what stands for a back end in the library's sets. The low 8 bits are for those that are networked."""
    networked = PLUGINS[name].networked
    alike = [other for other, plugin in PLUGINS.items() if plugin.networked == networked]
    return 1 << (alike.index(name) + (0 if networked else 8))


def bucket_settings(params: dict[str, str]) -> list[bytes]:
    """Return NAME=value for each of the OBJ back end's parameters, with their defaults from the environment."""
    chosen = {name: str(params.get(name, "")) for name in _BUCKET_PARAMS}
    chosen["bucket"] = chosen["bucket"] or os.environ.get("AWS_DEFAULT_BUCKET", "")
    chosen["use_virtual_addressing"] = chosen["use_virtual_addressing"].lower()
    if endpoint := chosen["endpoint_override"] or os.environ.get("AWS_ENDPOINT_OVERRIDE"):
        chosen["endpoint_override"] = endpoint if "://" in endpoint else f"{chosen['scheme'] or 'https'}://{endpoint}"
    return [f"{name}={value}".encode() for name, value in chosen.items()]


def container_settings(params: dict[str, str]) -> list[bytes]:
    """Return the same for AZURE_BLOB. As in NIXL, a connection string from either place comes before any URL."""
    chosen = {name: params.get(name) or os.environ.get(variable, "") for name, variable in _AZURE_PARAMS.items()}
    return [os.fsencode(f"{name}={value}") for name, value in chosen.items()]


def block_devices(params: dict[str, str]) -> dict[int, bytes]:
    """Return the text by which the library opens each device of a GUSLI configuration, given whole or by path."""
    config = params.get("config_file", "")
    if "\n" not in config and os.path.isfile(config):
        with open(config, encoding="utf-8-sig", errors="surrogateescape") as file:
            config = file.read()
    client = f"{params.get('max_num_simultaneous_requests') or 0} {params.get('client_name', '')}"
    devices = {}
    for number, kind, access, how, path, cookie in re.findall(_DEVICE_LINE, config, re.MULTILINE):
        modes = "ro" if access == "R" else "rw"
        if kind == "N":
            text = f"gusli:{modes} {path} {cookie} {client}"
        else:
            text = f"{modes}{',direct' if how == 'D' else ''}:{path}"
        devices[int(number)] = os.fsencode(text)
    return devices


def describe_file(path: bytes) -> dict[str, str] | None:
    """Return what query_memory says of a path. Engines take None for a miss, and an exception would stop them."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return {"size": str(found.st_size), "mode": str(found.st_mode), "mtime": str(int(found.st_mtime))}
