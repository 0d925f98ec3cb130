"""Finds which part of each published tensor a vLLM rank loads, and where it goes.

Only a model's load_weights knows that. So it is run on placeholders, which have the shape of a whole tensor and no
memory: once to record what it reads and writes, and then for each version, with the parts that it read behind them.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Loaders look at the values of scales and shapes, so a tensor of up to this many elements is given to them whole.
_FEW = 16


class Part(NamedTuple):
    """A box of a published tensor."""

    name: str
    start: tuple[int, ...]
    extent: tuple[int, ...]

    def holds(self, other: "Part") -> bool:
        bounds = zip(self.start, self.extent, other.start, other.extent, strict=True)
        return all(start <= inner and inner + length <= start + extent for start, extent, inner, length in bounds)


def _unravel(offset: int, shape: Sequence[int]) -> list[int]:
    index = [0] * len(shape)
    for dim in reversed(range(len(shape))):
        offset, index[dim] = divmod(offset, shape[dim]) if dim else (0, offset)
    return index


def _dot(index: Sequence[int], strides: Sequence[int]) -> int:
    return sum(i * stride for i, stride in zip(index, strides, strict=True))


class Placeholder(torch.Tensor):
    """A view of a published tensor. Further views cost nothing, and any other operation calls find for its values."""

    published: str
    whole: torch.Tensor  # on the meta device, as is the view
    meta: torch.Tensor
    find: Callable[["Placeholder"], torch.Tensor]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, name: str, whole: torch.Tensor, meta: torch.Tensor, find: Any) -> Any:
        made = torch.Tensor._make_wrapper_subclass(
            cls, meta.shape, meta.stride(), meta.storage_offset(), dtype=meta.dtype, device=torch.device("cpu")
        )
        made.published, made.whole, made.meta, made.find = name, whole, meta, find
        return made

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if func.is_view and (view := args[0]._viewed(func, args[1:], kwargs)) is not None:
            return view
        # What may return its argument gets a clone, so that no loader keeps or changes the bytes that are relayed.
        args, kwargs = tree_map_only(cls, lambda p: p.find(p).clone() if func.is_view else p.find(p), (args, kwargs))
        return func(*args, **kwargs)

    def _viewed(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Returns None if the operation makes a copy after all, or changes the type."""
        if func.overloadpacket is torch.ops.aten.to:
            return None
        result = func(self.meta, *args, **kwargs)
        if any(_storage(view) != _storage(self.meta) or view.dtype != self.dtype for view in tree_leaves(result)):
            return None
        return tree_map_only(torch.Tensor, lambda v: Placeholder(self.published, self.whole, v, self.find), result)

    def _steps(self) -> tuple[list[int], list[list[int]]]:
        """Returns the index of its first element in the whole tensor, and that index's step along each of its axes."""
        shape = self.whole.shape
        return _unravel(int(self.storage_offset()), shape), [_unravel(stride, shape) for stride in self.stride()]

    def part(self) -> Part:
        """Returns the least box around it, or the whole tensor if it runs over the ends of rows."""
        (start, steps), shape = self._steps(), self.whole.shape
        lasts = [length - 1 for length in self.shape]
        extent = [1 + _dot(lasts, [step[dim] for step in steps]) for dim in range(len(shape))]
        whole = Part(self.published, (0,) * len(shape), tuple(shape))
        part = Part(self.published, tuple(start), tuple(extent))
        return part if whole.holds(part) else whole

    def within(self, part: Part, values: torch.Tensor) -> torch.Tensor:
        """Returns the same view of the contiguous values of a part that holds it."""
        start, steps = self._steps()
        first = _dot([ours - theirs for ours, theirs in zip(start, part.start, strict=True)], values.stride())
        strides = [_dot(step, values.stride()) for step in steps]
        return values.as_strided(self.shape, strides, values.storage_offset() + first)


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class Write(NamedTuple):
    """One operation that changed a parameter, between two of its elements."""

    start: int
    end: int
    elements: int
    part: Part | None  # if those elements are now exactly that part


@dataclass
class Trace:
    """What load_weights did."""

    parts: dict[Part, None] = field(default_factory=dict)  # that it read, in order
    whole: dict[str, Part] = field(default_factory=dict)  # the tensors that it must be given as real ones
    writes: dict[int, list[Write]] = field(default_factory=dict)  # by storage
    latest: str | None = None  # the last tensor that it took

    def needed(self) -> list[Part]:
        """Leaves out the parts of a tensor that is read whole as well."""
        return [*self.whole.values(), *(part for part in self.parts if part.name not in self.whole)]

    def writes_to(self, parameter: torch.Tensor) -> list[Write]:
        return self.writes.get(_storage(parameter), [])

    def copies_to(self, parameter: torch.Tensor) -> Iterator[tuple[Part, int]]:
        """Yields each part that lies unchanged in a parameter, with the element at which it starts."""
        writes, reached = sorted(self.writes_to(parameter), key=lambda write: write.start), 0
        for write, following in zip(writes, [*(write.start for write in writes[1:]), math.inf], strict=False):
            if write.part and write.part.name not in self.whole and reached <= write.start and write.end <= following:
                yield write.part, write.start
            reached = max(reached, write.end)


class Recorder(TorchDispatchMode):
    """Fills a trace, while load_weights takes its placeholders. The model's tensors must be on the meta device."""

    def __init__(self, published: Mapping[str, torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trace = Trace()
        self._published = published
        self._written: list[torch.Tensor] = []  # so that no other storage takes the address of one

    def placeholders(self) -> Iterator[tuple[str, torch.Tensor]]:
        for name, whole in self._published.items():
            self.trace.latest = name
            if whole.numel() <= _FEW:
                self._read_whole(name)
                yield name, torch.ones_like(whole, device="cpu")
            else:
                yield name, Placeholder(name, whole, whole, self._read)
        self.trace.latest = None

    def _read_whole(self, name: str) -> None:
        shape = self._published[name].shape
        self.trace.whole[name] = Part(name, (0,) * len(shape), tuple(shape))

    def _read(self, view: Placeholder) -> torch.Tensor:
        if view.numel():
            self.trace.parts[view.part()] = None
        return view.meta

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        source = args[1] if func is torch.ops.aten.copy_.default else None
        for i, argument in enumerate(func._schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                for target in tree_leaves(args[i] if i < len(args) else kwargs.get(argument.name, ())):
                    self._record(target, source)
        if source is None:
            return func(*args, **kwargs)
        if isinstance(source, Placeholder):
            self._read(source)
        source.expand(args[0].shape)  # which fails as the copy would
        return args[0]

    def _record(self, target: Any, source: Any) -> None:
        if isinstance(target, Placeholder):
            self._read_whole(target.published)
        elif isinstance(target, torch.Tensor) and target.is_meta and target.numel():
            start = int(target.storage_offset())
            end = start + 1 + _dot([length - 1 for length in target.shape], target.stride())
            self._written.append(target)
            write = Write(start, end, target.numel(), _part_copied(target, source))
            self.trace.writes.setdefault(_storage(target), []).append(write)


def _part_copied(target: torch.Tensor, source: Any) -> Part | None:
    """Returns the part that a copy puts in its target, if that is all that it does."""
    if not isinstance(source, Placeholder) or source.dtype != target.dtype or source.numel() != target.numel():
        return None
    part = source.part()
    values = torch.empty(part.extent, device="meta")
    in_order = values.numel() == source.numel() and source.within(part, values).is_contiguous()
    return part if in_order and target.is_contiguous() else None


def replay(
    published: Mapping[str, torch.Tensor], trace: Trace, values: Mapping[Part, torch.Tensor]
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields what load_weights takes, with the values of the trace's parts behind it."""
    parts: dict[str, list[Part]] = {}
    for part in values:
        parts.setdefault(part.name, []).append(part)

    def find(view: Placeholder) -> torch.Tensor:
        if not view.numel():
            return torch.empty_like(view.meta, device="cpu")
        wanted = view.part()
        for part in parts.get(wanted.name, ()):
            if part.holds(wanted):
                return view.within(part, values[part])
        raise RuntimeError(f"ferry: the model now loads a part of {wanted.name} that it did not load at first")

    for name, whole in published.items():
        if name in trace.whole:
            yield name, values[trace.whole[name]].clone()
        else:
            yield name, Placeholder(name, whole, whole, find)
