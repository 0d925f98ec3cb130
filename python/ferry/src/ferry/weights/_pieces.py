"""Turns a state dict and its layouts into boxes of the published tensors."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from .. import _errors, _memory
from ._layouts import Box, Experts, Fused, Layout, Shard
from ._reports import Tensor
from ._views import View, view_of

# The indices along one dimension that a local tensor holds, in its order.
Runs = list[range]


class Piece(NamedTuple):
    """A box of a published tensor, which has the shape of its view."""

    name: str
    shape: tuple[int, ...]
    start: tuple[int, ...]
    view: View


class Held(NamedTuple):
    """A local view of one published tensor. Its layout is None if it is all of that."""

    name: str
    view: View
    layout: Shard | None

    @property
    def needs_shape(self) -> bool:
        return self.layout is not None and self.layout.size is None


@contextmanager
def _naming(name: object) -> Iterator[None]:
    try:
        yield
    except (_errors.Error, TypeError) as error:
        raise type(error)(f"ferry: tensor {name!r}: {str(error).removeprefix('ferry: ')}") from None


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(re.escape(pattern).replace(r"\*", "(.*)"))


def matching(patterns: Iterable[str], names: Sequence[str]) -> list[str]:
    exact = set(patterns)
    compiled = [_compile(pattern) for pattern in exact if "*" in pattern]
    return [name for name in names if name in exact or any(pattern.fullmatch(name) for pattern in compiled)]


def is_dtensor(value: object) -> bool:
    return _memory.is_from("torch.distributed.tensor", "DTensor", value)


class _Patterns:
    """A name that is given in full comes first, and then the first pattern that matches."""

    def __init__(self, shards: Mapping[str, Layout]) -> None:
        for key, layout in shards.items():
            if not isinstance(layout, Layout):
                kind = f"{type(layout).__module__}.{type(layout).__name__}"
                raise TypeError(f"ferry: shards[{key!r}] must be Ferry's Shard, Box, Fused or Experts, not {kind}")
        self._shards = shards
        self._patterns = [(key, _compile(key)) for key in shards if "*" in key]

    def find(self, name: str, used: tuple[str, ...]) -> tuple[str, Layout | None, Sequence[str]]:
        """Returns the key, its layout and what its stars stand for. A key that has made the name is passed over."""
        if name in self._shards and name not in used:
            return name, self._shards[name], ()
        for key, pattern in self._patterns:
            if key not in used and (match := pattern.fullmatch(name)):
                return key, self._shards[key], match.groups()
        return "", None, ()


def _renamed(template: str, stars: Sequence[str]) -> str:
    first, *rest = template.split("*")
    if len(rest) > len(stars):
        raise _errors.InvalidError(f"ferry: the name {template!r} has more stars than its pattern")
    return first + "".join(star + text for star, text in zip(stars, rest, strict=False))


def _dimension(dim: int, view: View) -> int:
    if not -len(view.shape) <= dim < len(view.shape):
        raise _errors.RangeError(f"ferry: the shape {list(view.shape)} has no dimension {dim}")
    return dim % len(view.shape)


def _divide(size: int, proportions: Sequence[int]) -> Runs:
    total = sum(proportions)
    if any(size * proportion % total for proportion in proportions):
        raise _errors.RangeError(f"ferry: a length of {size} does not divide in the proportions {list(proportions)}")
    bounds = [size * reached // total for reached in itertools.accumulate(proportions, initial=0)]
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def _chunk(runs: Runs, rank: int, ranks: int) -> Runs:
    """Is torch.chunk, of the indices."""
    length = -(-sum(map(len, runs)) // ranks)
    start, chosen = rank * length, []
    for run in runs:
        chosen.append(run[max(start, 0) : max(start + length, 0)])
        start -= len(run)
    return [run for run in chosen if run]


def _boxes(name: str, shape: Sequence[int], view: View, held: Sequence[Runs]) -> Iterator[Piece]:
    if (expected := [sum(map(len, runs)) for runs in held]) != list(view.shape):
        raise _errors.RangeError(
            f"ferry: its shape here is {list(view.shape)}, and this rank's part of {list(shape)} is {expected}"
        )
    placed = [
        list(zip(itertools.accumulate(map(len, runs), initial=0), runs or [range(0)], strict=False)) for runs in held
    ]
    for choice in itertools.product(*placed):
        box = view
        for dim, (at, run) in enumerate(choice):
            box = box.narrow(dim, at, len(run))
        yield Piece(name, tuple(shape), tuple(run.start for _, run in choice), box)


def _of_dtensor(name: str, tensor: Any) -> Iterator[Piece]:
    mesh, held = tensor.device_mesh, [[range(length)] for length in tensor.shape]
    if (coordinate := mesh.get_coordinate()) is None:
        return  # this rank is not in its mesh
    for axis, placement in enumerate(tensor.placements):
        kind, rank, ranks = type(placement).__name__, coordinate[axis], mesh.size(axis)
        if kind in ("Shard", "_StridedShard"):  # the second is FSDP's, on a dimension that is sharded already
            runs, sections = held[placement.dim], int(getattr(placement, "split_factor", 1))
            held[placement.dim] = [r for i in range(sections) for r in _chunk(_chunk(runs, i, sections), rank, ranks)]
        elif kind != "Replicate":
            raise _errors.InvalidError(
                f"ferry: with the placement {placement!r} a rank holds no part of its values; redistribute it"
            )
    yield from _boxes(name, tensor.shape, view_of(tensor._local_tensor), held)


def _split(name: str, view: View, patterns: _Patterns, used: tuple[str, ...] = ()) -> Iterator[Held | Piece]:
    key, layout, stars = patterns.find(name, used)
    if isinstance(layout, Fused):
        dim = _dimension(layout.dim, view)
        for part, run in zip(layout.parts, _divide(view.shape[dim], list(layout.parts.values())), strict=True):
            yield from _split(_renamed(part, stars), view.narrow(dim, run.start, len(run)), patterns, (*used, key))
    elif isinstance(layout, Experts):
        if view.shape[:1] != (len(layout.numbers),):
            raise _errors.RangeError(f"ferry: the shape {list(view.shape)} is not of {len(layout.numbers)} experts")
        for i, number in enumerate(layout.numbers):
            expert = _renamed(layout.name.replace("{}", str(number)), stars)
            yield from _split(expert, view.row(i), patterns, (*used, key))
    elif isinstance(layout, Box):
        if not len(layout.shape) == len(layout.start) == len(view.shape):
            raise _errors.RangeError(f"ferry: its box does not have the {len(view.shape)} dimensions that it has")
        published = name if layout.name is None else _renamed(layout.name, stars) if stars else layout.name
        yield Piece(published, tuple(layout.shape), tuple(layout.start), view)
    else:
        if layout is not None:
            _dimension(layout.dim, view)
        yield Held(name, view, layout)


def read(tensors: Mapping[str, Any], shards: Mapping[str, Layout] | None) -> list[Held | Piece]:
    """Does all that needs no published shape. A DTensor has its own layout, so no pattern applies to one."""
    if not isinstance(tensors, Mapping):
        raise TypeError(f"ferry: expected tensors by name, as from state_dict(), not {type(tensors).__name__}")
    patterns, found = _Patterns(shards or {}), list[Held | Piece]()
    for name, value in tensors.items():
        with _naming(name):
            if not isinstance(name, str):
                raise TypeError("ferry: its name is not a str")
            if is_dtensor(value):
                found += _of_dtensor(name, value)
            else:
                found += _split(name, view_of(value), patterns)
    return found


def resolve(found: Sequence[Held | Piece], published: Mapping[str, Tensor] | None) -> list[Piece]:
    """Without the published shapes, a Shard that has no size is one of equal parts."""
    pieces: list[Piece] = []
    for item in found:
        if isinstance(item, Piece):
            pieces.append(item)
        elif item.layout is None:
            pieces.append(Piece(item.name, item.view.shape, (0,) * len(item.view.shape), item.view))
        else:
            with _naming(item.name):
                pieces += _of_shard(item.name, item.view, item.layout, published)
    return pieces


def _of_shard(name: str, view: View, shard: Shard, published: Mapping[str, Tensor] | None) -> Iterator[Piece]:
    dim, shape = _dimension(shard.dim, view), list(view.shape)
    if shard.size is not None or published is None:
        shape[dim] = shape[dim] * shard.ranks if shard.size is None else shard.size
    elif name not in published:
        raise _errors.NotFoundError("ferry: it is not published")
    elif len(shape := list(published[name].shape)) != len(view.shape):
        raise _errors.RangeError(f"ferry: its shape is {list(view.shape)} here, and {shape} as published")
    held = [[range(length)] for length in shape]
    sections = _divide(shape[dim], shard.sections)
    held[dim] = [run for section in sections for run in _chunk([section], shard.rank, shard.ranks)]
    return _boxes(name, shape, view, held)
