"""One rank's tensors, registered with an agent."""

import array
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from .. import _errors, _native
from .._agent import Agent
from .._handle import Resource
from .._regions import Region
from .._requests import Request
from .._tensors import hold
from . import _pieces, _views
from ._layouts import Layout
from ._reports import Tensor


class Model:
    """Keeps the memory of the tensors until it is closed or collected."""

    def __init__(self, agent: Agent, tensors: Mapping[str, Any], shards: Mapping[str, Layout] | None) -> None:
        self._agent = agent
        self._found = _pieces.read(tensors, shards)
        self._memories = {id(item.view.memory): (item.name, item.view.memory) for item in self._found}
        self._places: dict[int, tuple[Region, int]] = {}  # each memory's region, and the address at which that starts
        self._streams: dict[Any, tuple[Region, int | None]] = {}
        with ExitStack() as regions:
            self._nothing = regions.enter_context(agent.alloc(0))
            for whole, memories in _views.merge(memory for _, memory in self._memories.values() if memory.size):
                region = regions.enter_context(agent._register(whole))
                self._places |= {id(memory): (region, whole.address) for memory in memories}
                if whole.device is not None or whole.stream is not None:
                    self._streams[whole.device, whole.stream] = region, whole.stream
            self._regions = regions.pop_all()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(item.name for item in self._found))

    @property
    def needs_shapes(self) -> bool:
        return any(isinstance(item, _pieces.Held) and item.needs_shape for item in self._found)

    def check_writable(self) -> None:
        for name, memory in self._memories.values():
            if memory.size and not memory.writable:
                raise _errors.DeniedError(f"ferry: tensor {name!r} is read-only")

    def native(self, published: Mapping[str, Tensor] | None) -> Resource:
        """Returns a ferry_model."""
        pieces, numbers = _pieces.resolve(self._found, published), array.array("Q")
        for name, shape, start, view in pieces:
            region, base = self._places.get(id(view.memory), (self._nothing, 0))
            offset = 0 if 0 in view.shape else view.address - base
            try:
                numbers.extend((region._handle, offset, len(shape), *shape, *start, *view.shape, *view.strides))
            except OverflowError:
                raise _errors.RangeError(f"ferry: tensor {name!r}: {list(start)} is not in {list(shape)}") from None
        names, dtypes = [piece.name for piece in pieces], [piece.view.dtype for piece in pieces]
        return Resource(_native.model_new(names, dtypes, numbers.tobytes()))

    def _gates(self) -> list[Request]:
        """Starts an empty copy behind the work that is on each GPU's stream now."""
        for name, memory in self._memories.values():
            if not hold(memory.conditions):
                raise _errors.RevokedError(f"ferry: tensor {name!r} has been given other memory since it was passed in")
        return [
            self._agent.prepare(self._nothing.all(), region.range(0, 0)).start(
                after=None if stream is None else region.stream(stream)
            )
            for region, stream in self._streams.values()
        ]

    def settle(self, timeout: float | None) -> None:
        """Checks that the tensors are still where they were, and waits until no GPU has work queued on them."""
        for gate in self._gates():
            gate.wait(timeout)

    async def settle_async(self) -> None:
        for gate in self._gates():
            await gate

    def close(self) -> None:
        self._regions.close()
        self._found, self._memories = [], {}
