"""The ways to say what a local tensor holds of the published ones."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from .. import _errors


def _check_proportions(numbers: Sequence[int], what: str) -> None:
    if not numbers or min(numbers) <= 0:
        raise _errors.RangeError(f"ferry: {what} must be one or more positive numbers, not {list(numbers)}")


@dataclass(frozen=True)
class Shard:
    """One rank's part of a dimension, cut as by torch.chunk: the last parts may be short or empty.

    Attributes:
        dim: The dimension that is cut.
        rank: Which part this is, from zero.
        ranks: How many parts there are.
        size: The whole length of the dimension. Without it a subscriber takes the published length, and a publisher
            takes the parts to be equal.
        sections: For a published tensor that is fused, the proportions of its sections, such as (4, 1, 1) for Q, K
            and V. Each section is cut by itself, and the local tensor holds this rank's parts end to end.
    """

    dim: int
    rank: int
    ranks: int
    _: KW_ONLY
    size: int | None = None
    sections: Sequence[int] = (1,)

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.ranks:
            raise _errors.RangeError(f"ferry: there is no rank {self.rank} among {self.ranks}")
        _check_proportions(self.sections, "sections")


@dataclass(frozen=True)
class Box:
    """Any block of a published tensor. It has the shape of the local one.

    Attributes:
        shape: That of the whole tensor.
        start: The index in it of the local tensor's first element.
        name: The published name, if that is not the local one.
    """

    shape: Sequence[int]
    start: Sequence[int]
    _: KW_ONLY
    name: str | None = None


@dataclass(frozen=True)
class Fused:
    """A local tensor that holds several published ones end to end, such as Q, K and V.

    Each is then looked up in shards by its own name. A * in a name stands for what the pattern's * has matched.

    Attributes:
        parts: Their names in order, each with its length here, or with numbers in proportion to those.
        dim: The dimension along which they lie.
    """

    parts: Mapping[str, int]
    dim: int = 0

    def __post_init__(self) -> None:
        _check_proportions(list(self.parts.values()), "the lengths of fused tensors")


@dataclass(frozen=True)
class Experts:
    """A local tensor whose first dimension stacks published ones, one for each expert.

    Each is then looked up in shards by its own name, so it may be fused or sharded too.

    Attributes:
        name: Their name, with {} for the expert's number. A * stands for what the pattern's * has matched.
        numbers: The experts that this rank has, in order.
    """

    name: str
    numbers: Sequence[int]

    def __post_init__(self) -> None:
        if "{}" not in self.name:
            raise _errors.InvalidError(f"ferry: the name {self.name!r} has no {{}} for the expert's number")


Layout = Shard | Box | Fused | Experts
