"""Models in safetensors files."""

import os
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from .. import _native, _waiting
from .._agent import Agent
from .._handle import Resource
from .._waiting import Task
from . import _reports
from ._layouts import Layout
from ._model import Model

Location = str | os.PathLike[str]


def opening(agent: Agent, location: Location, *, in_memory: bool = False) -> Task:
    return Task(_native.open_safetensors(agent._handle, os.fsencode(location), in_memory))


def tensors_of(files: Resource) -> dict[str, _reports.Tensor]:
    return _reports.tensors(_native.describe_files(files._handle))


def _loading(model: Model, files: Resource) -> Task:
    model.check_writable()
    with model.native(tensors_of(files)) as into:
        return Task(_native.load_files(into._handle, files._handle))


def load(
    agent: Agent,
    location: Location,
    tensors: Mapping[str, Any],
    *,
    shards: Mapping[str, Layout] | None = None,
    timeout: float | None = None,
) -> None:
    """Fills tensors straight from safetensors files, and reads only their own bytes. See Subscriber for shards.

    The location is a path, or an s3:// or az:// URL, of a file, an index or a directory. The endpoint and credentials
    come from the environment, as for ferry.Bucket and ferry.AzureContainer.
    """
    deadline = time.monotonic() + _waiting.seconds(timeout)
    with closing(Model(agent, tensors, shards)) as model, Resource(opening(agent, location).result(timeout)) as files:
        model.settle(deadline - time.monotonic())
        _loading(model, files).result(deadline - time.monotonic())


async def load_async(
    agent: Agent, location: Location, tensors: Mapping[str, Any], *, shards: Mapping[str, Layout] | None = None
) -> None:
    """Is load for asyncio."""
    with (
        closing(Model(agent, tensors, shards)) as model,
        Resource(await opening(agent, location).result_async()) as files,
    ):
        await model.settle_async()
        await _loading(model, files).result_async()
